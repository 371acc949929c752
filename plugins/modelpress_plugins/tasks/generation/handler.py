"""Text generation's `TaskHandler`."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    Decoding,
    InputError,
    Rows,
    Runner,
    StageError,
    Task,
    TaskHandler,
    Tokenizer,
    joined,
)
from modelpress_plugins.tasks.generation import GenerationOptions
from modelpress_plugins.tasks.generation.pieces import spelled, until
from modelpress_plugins.tasks.generation.sampling import new_tokens

TIMED_PROMPT, TIMED_STEPS = 64, 16
SHOWN_WORDS, SHOWN_TOKENS = 16, 32
ANSWER_TOKENS = 64
"""The most that the source writes for a sample without a target text."""


class Generation(TaskHandler):
    decoding: Decoding
    takes_tensors = True

    def __init__(self, task: Task, options: GenerationOptions, model: AbstractModel) -> None:
        super().__init__(task, options, model)
        names = [spec.name for spec in self.inputs]
        prefix = "decoder_" * ("decoder_input_ids" in names)
        tokens = f"{prefix}input_ids" if f"{prefix}input_ids" in names else names[0]
        mask = f"{prefix}attention_mask" if f"{prefix}attention_mask" in names else None
        length = self.inputs[names.index(tokens)].shape[-1]
        context = min(options.context, length) if isinstance(length, int) else options.context
        self.decoding = Decoding(
            tokens=tokens, mask=mask, context=context, stop=options.stop_tokens
        )
        self._given = self.decoding.given(self.inputs, self.inputs)

    def check_outputs(self, outputs: Sequence[Array]) -> list[str]:
        tokens = self.inputs[self.decoding.position(self.inputs)]
        if len(tokens.shape) != 2 or "int" not in tokens.dtype or outputs[0].ndim != 3:
            raise InputError(
                "text-generation needs token ids of [batch, length], and logits of [batch, length, "
                f"vocabulary] as the first output, not {list(outputs[0].shape)}. Use a model with "
                "a language-modelling head, or another model.task."
            )
        if self._given and not self.options.start_tokens:
            raise InputError(
                f"the model takes '{self._given[0].name}' beside its tokens, as an encoder-decoder "
                "does. Give model.task its `start_tokens`, or leave that input out."
            )
        return []

    def is_one(self, inputs: Any) -> bool:
        return _is_chat(inputs) or not isinstance(inputs, list | tuple | Iterator)

    def read(self, item: Any) -> Any:
        if isinstance(item, str):
            return item
        if not _is_chat(item) or not all(
            isinstance(message, Mapping) and "role" in message and "content" in message
            for message in item
        ):
            raise InputError(
                "the model takes a text, or a list of messages that each have a `role` and a "
                f"`content`, not {item!r:.60}."
            )
        if self.options.chat_template is None:
            raise InputError("the model has no chat template. Give a text, or a `chat_template`.")
        return [dict(message) for message in item]

    def prepare(self, raw: Sequence[Any]) -> list[Array]:
        longest = min(self.options.sample_tokens, self.decoding.context)
        if self.tokenize is None:
            return super().prepare(raw)  # It says what is lacking.
        if isinstance(self.tokenize, Tokenizer):
            rows = [self.tokenize.encode(text).ids for text in raw]
        else:
            rows = [self.tokenize([text])[0][0].tolist() for text in raw]
        return joined([self._inputs_for(ids[:longest]) for ids in rows])

    def _inputs_for(self, ids: Sequence[int]) -> list[Array]:
        """A text is an encoder's input if there is one, and else the start of the sequence."""
        if not self._given:
            return self.decoding.inputs_for(self.inputs, [], ids)
        encoding = Decoding(tokens=self._given[0].name, mask="attention_mask", context=len(ids))
        given = encoding.inputs_for(self._given, [], ids)
        return self.decoding.inputs_for(self.inputs, given, self.options.start_tokens)

    def generate(self, runner: Runner, raw: Any) -> str:
        return "".join(self.stream(runner, raw))

    def stream(self, runner: Runner, raw: Any) -> Iterator[str]:
        return self._pieces(runner, self._prompt(raw), self.options)

    def _pieces(self, runner: Runner, ids: list[int], options: GenerationOptions) -> Iterator[str]:
        start = list(options.start_tokens) if self._given else ids
        step = runner.decoder(self._inputs_for(ids))
        tokens = new_tokens(step, start, self.decoding.context, options)
        words = (token for token in tokens if token not in options.stop_tokens)
        return until(options.stop, spelled(self._tokenizer, start, words))

    def _prompt(self, raw: Any) -> list[int]:
        options, is_text = self.options, isinstance(raw, str)
        if not is_text:
            from modelpress_plugins.tasks.generation.chat import prompt_of  # Jinja loads slowly.

            raw = prompt_of(raw, options.chat_template, options.special_tokens)
        ids = self._tokenizer.whole(raw, add_special_tokens=is_text).ids
        if not ids:
            raise InputError("the prompt is empty. Give the model some text to go on from.")
        room = self._tokenizer.longest if self._given else self.decoding.context - 1
        if len(ids) > room:
            raise InputError(
                f"the prompt has {len(ids)} tokens, and the model's context has room for {room}. "
                "Shorten it."
            )
        return list(ids)

    @property
    def _tokenizer(self) -> Tokenizer:
        if not isinstance(self.tokenize, Tokenizer):
            raise InputError(
                "the model has no tokenizer.json. Save a tokenizer in its folder and build it "
                "again, or give token ids to the build's `logits` or `decoder`."
            )
        return self.tokenize

    def _greedy(self, count: int) -> GenerationOptions:
        return self.options.model_copy(update={"temperature": 0, "max_new_tokens": count})

    def answer_tokens(self, runner: Runner, inputs: Sequence[Array]) -> list[int]:
        start, options = self.options.start_tokens, self._greedy(ANSWER_TOKENS)
        return [*start, *new_tokens(runner.decoder(inputs), start, self.decoding.context, options)]

    def forced_tokens(self, source: Runner, batch: Batch) -> list[int]:
        if batch.labels is None:
            return self.answer_tokens(source, batch.inputs)
        return [self.options.start_tokens[0], *self._tokenizer.encode(str(batch.labels[0])).ids]

    def shown_result(self, runner: Runner, raw: Any) -> tuple[Any, Any]:
        if not isinstance(self.tokenize, Tokenizer):
            return raw, None
        text = raw if self._given else "".join(re.findall(r"\s*\S+", raw)[:SHOWN_WORDS])
        ids = self.tokenize.encode(text).ids[: self.decoding.context // 2]
        return text, "".join(self._pieces(runner, ids, self._greedy(SHOWN_TOKENS)))

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """Each position whose next token is known, with that token as its label."""
        if len(outputs) != len(source) or outputs[0].shape != source[0].shape:
            raise StageError("its output has another shape than the source's.")
        count = len(batch.inputs[0]) - batch.filler
        named = {spec.name: x[:count] for spec, x in zip(self.inputs, batch.inputs, strict=True)}
        tokens = named[self.decoding.tokens]
        real = named.get(self.decoding.mask or "", np.ones_like(tokens)) != 0
        samples, positions = np.nonzero(real[:, :-1] & real[:, 1:])
        if not len(samples):
            return None
        taken = (0, slice(-1)) if count == 1 and real.all() else (samples, positions)  # A view.
        return Rows(outputs[0][taken], source[0][taken], tokens[samples, positions + 1], samples)

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        """Without target texts, an encoder-decoder is scored on the source's own answers."""
        return self.metrics.keys() - ({"perplexity"} if self._given and not labelled else set())

    def training_labels(self, batch: Batch) -> Array | None:
        return None

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        from modelpress_plugins.tasks.generation.losses import TokenLoss  # It imports torch.

        names, mask = [spec.name for spec in self.inputs], self.decoding.mask
        return TokenLoss(options.temperature, names.index(mask) if mask else None), None

    def timings(self, runner: Runner, raw: Any) -> Mapping[str, float]:
        """The same work for every build: a made-up prompt, and steps that no token stops."""
        context = self.decoding.context
        ids = [1] * min(TIMED_PROMPT, context // 2)
        start = self.options.start_tokens if self._given else ids
        steps, inputs = min(TIMED_STEPS, context - len(start)), self._inputs_for(ids)
        began = time.perf_counter()
        step = runner.decoder(inputs)
        token = int(step(start).argmax())
        first = time.perf_counter()
        for _ in range(steps):
            token = int(step([token]).argmax())
        rate = steps / (time.perf_counter() - first)
        return {"first_token_ms": 1000 * (first - began), "tokens_per_s": rate}

    def made_up_items(self) -> Sequence[Any]:
        chat = [{"role": "user", "content": "a"}]
        return ["a a", chat] if self.options.chat_template else ["a a"]


def _is_chat(item: Any) -> bool:
    return isinstance(item, list | tuple) and bool(item) and isinstance(item[0], Mapping)
