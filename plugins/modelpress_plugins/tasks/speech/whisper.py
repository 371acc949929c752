"""Whisper's prompt, its rules for choosing tokens, and its way through a long clip."""

from collections.abc import Sequence

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    Clip,
    Decoding,
    InputError,
    Runner,
    Step,
    Task,
    Tokenizer,
    suggest,
)
from modelpress_plugins.tasks.speech import SpeechOptions
from modelpress_plugins.tasks.speech.handler import SpeechHandler
from modelpress_plugins.tasks.speech.log_mel import log_mel
from modelpress_plugins.tasks.speech.timestamps import apply_timestamp_rules, whole_segments

_HOP = 160
_ENGLISH = ("en", "english")


class Whisper(SpeechHandler):
    def __init__(self, task: Task, options: SpeechOptions, model: AbstractModel) -> None:
        super().__init__(task, options, model)
        assert options.whisper is not None
        self._model, self._hop = options.whisper, options.hop_length or _HOP
        self._suppressed = np.array(self._model.suppress, int)
        self.decoding = Decoding(
            tokens=str(self.inputs[-1].name),
            context=self._model.context,
            stop=(self._model.end,),
        )

    def check_outputs(self, outputs: Sequence[Array]) -> list[str]:
        shapes = [tuple(map(type, spec.shape[1:])) for spec in self.inputs]
        if shapes != [(int, int), (str,)]:
            raise InputError(
                "Whisper takes features of a fixed size, and tokens of a dynamic length. Leave out "
                "model.inputs."
            )
        self._language()
        return super().check_outputs(outputs)

    @property
    def _window(self) -> int:
        """How many frames the model hears at once."""
        return int(self.inputs[0].shape[2] or 0)

    def inputs_for(self, samples: Array) -> list[Array]:
        return self._inputs(self._features(samples[: self._window * self._hop]))

    def _features(self, samples: Array) -> Array:
        padded = np.pad(samples, (0, max(self._window * self._hop - len(samples), 0)))
        rate, bands = self.options.sampling_rate, int(self.inputs[0].shape[1] or 0)
        return log_mel(padded, rate, bands, self._model.n_fft, self._hop)

    def _inputs(self, features: Array) -> list[Array]:
        heard = features[:, : self._window]
        padded = np.pad(heard, [(0, 0), (0, self._window - heard.shape[1])])
        return [padded[None], np.array([[self._model.start]], self.inputs[1].dtype)]

    def answer_tokens(self, runner: Runner, inputs: Sequence[Array]) -> list[int]:
        """Up to half the context: speech needs no more, and a loop would drown the rest."""
        step, most = runner.decoder(inputs), self._model.context // 2
        prompt, written = self._decode(step, self._language(), False, most)
        return [*prompt, *written]

    def transcribe(self, runner: Runner, clip: Clip) -> str:
        """Past one window it asks for timestamps, to start the next where a segment has ended."""
        features, language = self._features(clip.samples), self._language()
        position, tokens, timed = 0, [], features.shape[1] > self._window
        while position < features.shape[1]:
            step = runner.decoder(self._inputs(features[:, position:]))
            prompt, written = self._decode(step, language, timed, self._model.context)
            language = prompt[1] if self._model.languages else None
            kept, frames = whole_segments(written, self._model)
            tokens += [token for token in kept if token < self._model.end]
            position += frames or self._window
        assert isinstance(self.tokenize, Tokenizer)
        return self.tokenize.text(tokens)

    def _decode(
        self, step: Step, language: int | None, timed: bool, most: int
    ) -> tuple[list[int], list[int]]:
        """The prompt for one window, and what greedy decoding writes: `most` tokens in all."""
        model, prompt, fed = self._model, [self._model.start], 0
        if model.languages:
            if language is None:
                known = sorted(set(model.languages.values()))
                language, fed = known[step(prompt)[known].argmax()], 1
            prompt += [language, model.tasks[self.options.task]]
        prompt += [] if timed else [model.no_timestamps]
        new, written = prompt[fed:], list[int]()
        while len(prompt) + len(written) < most:
            scores = np.array(step(new))
            scores[self._suppressed] = -np.inf
            if not written:
                scores[list(model.suppress_first)] = -np.inf
            if timed:
                apply_timestamp_rules(scores, written, model)
            if (new := [int(scores.argmax())]) == [model.end]:
                break
            written += new
        return prompt, written

    def _language(self) -> int | None:
        """The token of the options' language. Choices that the model lacks are refused."""
        known, name = self._model.languages, (self.options.language or "").strip("<|>").lower()
        if not known and (name not in ("", *_ENGLISH) or self.options.task != "transcribe"):
            raise InputError(
                "this Whisper only transcribes English. Leave out `language` and `task`, or use a "
                "multilingual one, whose name does not end in .en."
            )
        if known and name and name not in known:
            raise InputError(f"this Whisper knows no language '{name}'. {suggest(name, known)}")
        return known.get(name)

    def scored_steps(self, batch: Batch, count: int) -> Array:
        """Not those whose next token the prompt dictates."""
        scored = np.ones((len(batch.inputs[0]), count), bool)
        if self._model.languages:
            scored[:, 1:3] = False
        if not self._model.languages or self.options.language:
            scored[:, 0] = False
        return scored
