"""Making a transformers encoder give the embedding that its authors use."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import normalizers
from torch import Tensor, nn

from modelpress.api import InputError, Model, describe, suggest
from modelpress_plugins.sources.models import TransformersOptions
from modelpress_plugins.sources.models.hub import fetching
from modelpress_plugins.sources.models.pooling import EMBEDDING, Normalize, Pooling, change_outputs
from modelpress_plugins.sources.models.sentence_files import Head, NotReproducible, SentenceFiles

TASK = "feature-extraction"

_TOKENS, _POOLER = "last_hidden_state", "pooler_output"
_POOLED = ("image_embeds", "text_embeds", _POOLER)
"""The outputs that are a model's own pooled vector, best first."""
_MODALITIES = {"input_ids": "text", "pixel_values": "image"}


def is_named(options: TransformersOptions) -> bool:
    return options.task is not None and options.task.uses == TASK


def encoder_of(module: Any, untrained: list[str], options: TransformersOptions) -> Any:
    """Where the recipe asks for embeddings: without its head, and without a pooler that is random.

    What is removed is also taken from `untrained`, the names of the weights that did not load.
    """
    if not is_named(options):
        return module
    if _has_head(module) and options.architecture is None:
        module = module.base_model
    if untrained and all(name.startswith("pooler.") for name in untrained):
        module.pooler = None
        untrained.clear()
    return module


def follow_text_settings(tokenizer: Any, options: TransformersOptions) -> None:
    """Give a tokenizer the length and the lowercasing that sentence-transformers would."""
    settings = SentenceFiles(options).encoder
    if settings.max_seq_length:
        tokenizer.model_max_length = settings.max_seq_length
    if settings.do_lower_case and (backend := getattr(tokenizer, "backend_tokenizer", None)):
        others = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *others])
    elif settings.do_lower_case:
        tokenizer.do_lower_case = True


def add_embedding(model: Model, options: TransformersOptions) -> None:
    """Fill in the task of an encoder, and put its pooling into the module."""
    changes = options.pooling is not None or options.normalize is not None
    is_asked = is_named(options) or changes
    if not is_named(options) and (options.task or model.task):
        if changes:
            raise InputError(f"model.pooling and model.normalize are for {TASK}. Remove them.")
        return
    try:
        _add_embedding(model, options, is_asked)
    except NotReproducible as error:
        if is_asked:
            raise
        model.notes = [*model.notes, f"no output is the model's real embedding: {error}"]


def _add_embedding(model: Model, options: TransformersOptions, is_asked: bool) -> None:
    module, files = model.module, SentenceFiles(options)
    modality = _MODALITIES.get(module.main_input_name)
    is_encoder = modality and not _has_head(module) and not module.config.is_encoder_decoder
    if not (is_asked or is_encoder or files.modules):
        return
    head = files.head(modality or "") if files.modules else None
    names = _output_names(model, options)
    pooled = None if head or options.pooling else next((x for x in _POOLED if x in names), None)
    if pooled is None and _TOKENS not in names:
        if not (is_asked or head):
            return
        raise NotReproducible(
            f"{type(module).__name__} gives no {_TOKENS} to pool. Set model.task to {TASK}, and "
            "model.architecture to the encoder's class, such as AutoModel."
        )
    task = _prompts(files) if model.tokenize else {}
    notes = [] if head or options.pooling else _guess(pooled, modality, options)
    target = EMBEDDING if is_named(options) else pooled or _TOKENS
    if head or is_asked:
        head = head or Head(["mean"], True, [])
        if not is_named(options):
            target = pooled or (_POOLER if _POOLER in names else EMBEDDING)
        if not head.includes_prompt and model.tokenize:
            task["fixed_prompt"] = _prompt(task, options)
        _attach(model, head, pooled, target, task.get("fixed_prompt"), options)
        names = [target] if is_named(options) else list(dict.fromkeys([*names, target]))
    if target not in (kept := list(options.outputs or names)):
        return  # The recipe keeps other outputs, which have no task.
    if modality == "text" and _mask_position(model) is None:
        notes.append("model.inputs has no attention_mask, so any padding changes the embedding.")
    model.task = {"uses": TASK, "output": kept.index(target), **task}
    model.labels, model.notes = None, [*model.notes, *notes]


def _has_head(module: Any) -> bool:
    return bool(re.search("For[A-Z]|Head", type(module).__name__))


def _output_names(model: Model, options: TransformersOptions) -> list[str]:
    dims = {
        dim: 32 if axis else 2
        for spec in model.inputs
        for axis, dim in enumerate(spec.shape)
        if isinstance(dim, str)
    }
    inputs = model.random_inputs(dims={**dims, **model.dims, **options.dims})
    try:
        with torch.no_grad():
            return list(model.module(*map(torch.tensor, inputs)))
    except Exception as error:  # forward() may raise anything.
        shapes = ", ".join(f"{array.dtype}{list(array.shape)}" for array in inputs)
        raise NotReproducible(
            f"the model does not run on inputs of the shape {shapes}: "
            f"{describe(error).splitlines()[-1]}\n"
            "Set model.inputs to the shapes and dtypes that its forward() takes."
        ) from error


def _guess(pooled: str | None, modality: str | None, options: TransformersOptions) -> list[str]:
    """A text model's pooler was trained for another job, if at all."""
    if pooled and (pooled != _POOLER or modality != "text"):
        return []
    return [
        f"'{options.name}' does not say how to pool, so its embedding is taken to be "
        f"{pooled or f'the mean of {_TOKENS}'}. If that is not what you use, set model.pooling."
    ]


def _prompts(files: SentenceFiles) -> dict[str, Any]:
    prompts = {name: text or "" for name, text in files.settings.prompts.items()}
    return {"prompts": prompts, "prompt_name": files.settings.default_prompt_name}


def _prompt(filled_in: dict[str, Any], options: TransformersOptions) -> str:
    given = options.task.options.model_dump(exclude_unset=True) if options.task else {}
    task = filled_in | given
    if task.get("prompt") is not None or (name := task["prompt_name"]) is None:
        return task.get("prompt") or ""
    if name not in task["prompts"]:
        hint = suggest(name, task["prompts"])
        raise InputError(f"'{options.name}' has no prompt called '{name}'. {hint}")
    return task["prompts"][name]


def _attach(
    model: Model,
    head: Head,
    pooled: str | None,
    target: str,
    skipped_prompt: str | None,
    options: TransformersOptions,
) -> None:
    """Make the output `target` from the output `pooled` or, without one, by pooling the tokens."""
    layers = list(head.layers)
    if options.normalize is False:
        layers = [layer for layer in layers if not isinstance(layer, Normalize)]
    elif options.normalize and not (layers and isinstance(layers[-1], Normalize)):
        layers.append(Normalize())
    skipped = _prompt_length(skipped_prompt, options) if skipped_prompt else 0
    modes = [options.pooling] if options.pooling else head.modes
    model.module.sentence_pooling = Pooling(modes, skipped, _pads_right(model)).eval()
    model.module.sentence_head = nn.Sequential(*layers).eval()
    mask, keeps_others = _mask_position(model), not is_named(options)

    def with_embedding(module: Any, outputs: dict[str, Tensor], inputs: Sequence[Tensor]) -> Any:
        if pooled:
            vectors = outputs[pooled].flatten(1)
        else:
            real = None if mask is None else inputs[mask]
            vectors = module.sentence_pooling(outputs[_TOKENS], real)
        return (outputs if keeps_others else {}) | {target: module.sentence_head(vectors)}

    change_outputs(model.module, with_embedding)


def _mask_position(model: Model) -> int | None:
    names = [spec.name for spec in model.inputs]
    return names.index("attention_mask") if "attention_mask" in names else None


def _pads_right(model: Model) -> bool:
    if (mask := _mask_position(model)) is None:
        return True
    try:
        return bool(model.tokenize and np.all(model.tokenize(["a", "a b c d"])[mask][:, 0]))
    except InputError:  # The model takes more than a tokenizer makes.
        return False


def _prompt_length(prompt: str, options: TransformersOptions) -> int:
    """With the special tokens that open a text, and without the one that closes it."""
    with fetching(options.name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            str(options.name), revision=options.revision, trust_remote_code=False
        )
    follow_text_settings(tokenizer, options)
    ids = tokenizer(prompt)["input_ids"]
    return len(ids) - bool(ids and ids[-1] in tokenizer.all_special_ids)
