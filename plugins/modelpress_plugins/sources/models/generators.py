"""transformers' models that write one token at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from transformers.models.auto import modeling_auto

from modelpress.api import Array, Model, Step, TensorSpec
from modelpress_plugins.sources.models import TransformersOptions

TASK = "text-generation"
DECODER_TOKENS = TensorSpec(name="decoder_input_ids", shape=("batch", "length"), dtype="int64")


@dataclass
class GeneratingModel(Model):
    """Its module's class takes inputs by position, and extends transformers' own."""

    @classmethod
    def of(cls, model: Model) -> "GeneratingModel":
        return cls(**{field.name: getattr(model, field.name) for field in fields(model)})

    def decoder(self, given: Sequence[Array]) -> Step | None:
        """With transformers' own cache, which shares no code with a build's."""
        module, is_paired = self.module, self.module.config.is_encoder_decoder
        if getattr(module, "_is_stateful", False):  # Its cache has another name and form.
            return None
        original: Any = type(module).__mro__[1]  # The source gave it a subclass, for tracing.
        names = [spec.name for spec in self.inputs if not spec.name.startswith("decoder_")]
        arguments: dict[str, Any] = dict(zip(names, map(torch.tensor, given), strict=False))
        if is_paired:
            with torch.no_grad():
                arguments["encoder_outputs"] = module.get_encoder()(**arguments)
            del arguments[names[0]]

        def step(tokens: Sequence[int]) -> Array:
            arguments["decoder_input_ids" if is_paired else "input_ids"] = torch.tensor([tokens])
            with torch.no_grad():
                result = original.forward(module, **arguments, use_cache=True)
            arguments["cache"] = result.cache
            return result.logits[0, -1].numpy()

        return step


def writes_text(module: Any, options: TransformersOptions) -> bool:
    """Whether it gets the task. A recipe that shapes the model itself must ask for that."""
    if options.task is not None:
        return options.task.uses == TASK
    if options.inputs or options.outputs:
        return False
    name, config = type(module).__name__, module.config
    if not config.is_encoder_decoder:
        return name in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() and _is_causal(
            module
        )
    is_paired = name in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.values()
    return is_paired and not _runs_on_one_text(module)


def _is_causal(module: Any) -> bool:
    """The same head may sit on an encoder, in which a token also sees those after it."""
    with torch.no_grad():
        first, second = module(input_ids=torch.tensor([[1, 2, 1], [1, 2, 2]])).logits[:, :2]
    return bool((first - second).abs().max() <= 1e-4 * first.abs().max())


def _runs_on_one_text(module: Any) -> bool:
    """BART does, as a model that fills in masks."""
    try:
        with torch.no_grad():
            module(input_ids=torch.zeros(1, 2, dtype=torch.int64))
    except (ValueError, TypeError):
        return False
    return True


def with_decoder_tokens(usual: Sequence[TensorSpec]) -> list[TensorSpec]:
    """An encoder-decoder's inputs, from those of its encoder."""
    given = (spec.model_copy(update={"shape": ("batch", "source_length")}) for spec in usual)
    return [*given, DECODER_TOKENS]


def generating(model: Model, tokenizer: Any, context: int) -> GeneratingModel:
    module = model.module
    settings, config = module.generation_config, module.config.get_text_config()
    stops = [*_listed(settings.eos_token_id), *_listed(getattr(tokenizer, "eos_token_id", None))]
    task: dict[str, Any] = {
        "uses": TASK,
        "context": context,
        "stop_tokens": [token for token in dict.fromkeys(stops) if token < config.vocab_size],
        "banned_tokens": [
            *(settings.suppress_tokens or ()),
            *(word[0] for word in settings.bad_words_ids or () if len(word) == 1),
        ],
        "repetition_penalty": settings.repetition_penalty or 1,
    }
    if module.config.is_encoder_decoder:
        first = [settings.decoder_start_token_id, settings.bos_token_id, config.pad_token_id]
        starts = [token for token in first if token is not None][:1]
        task["start_tokens"] = starts + _listed(settings.forced_bos_token_id)
    if tokenizer is not None and tokenizer.chat_template:
        task["chat_template"] = tokenizer.get_chat_template()
    if tokenizer is not None:
        named = tokenizer.special_tokens_map.items()
        task["special_tokens"] = {name: text for name, text in named if isinstance(text, str)}
    model.task = task
    return GeneratingModel.of(model)


def _listed(tokens: int | Sequence[int] | None) -> list[int]:
    return [] if tokens is None else [tokens] if isinstance(tokens, int) else list(tokens)
