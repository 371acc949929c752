"""Models that score a token or a blank for each frame of a waveform, such as Wav2Vec2."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from modelpress.api import Array, Batch, Clip, InputError, Runner, StageError
from modelpress_plugins.tasks.speech.handler import SpeechHandler

_SHORTEST_SECONDS = 0.1
"""Less may not fill one frame."""
_SPACES = str.maketrans("|\u2581", "  ")
"""How vocabularies of letters and of word pieces write a space."""


class Ctc(SpeechHandler):
    def check_outputs(self, outputs: Sequence[Array]) -> list[str]:
        if [(len(spec.shape), spec.dtype) for spec in self.inputs] != [(2, "float32")]:
            raise InputError(
                f"the task '{self.task.name}' takes Whisper from `uses: transformers`, or a CTC "
                "model whose one input is the waveform: float32 of the shape [1, samples]. Wrap "
                "the model so that it is, or give another model.task."
            )
        notes = super().check_outputs(outputs)
        count, named = outputs[0].shape[2], len(self.labels or ())
        if named != count or self.options.blank >= count:
            raise InputError(
                f"the model scores {count} tokens, model.labels has {named}, and the task's "
                f"`blank` is {self.options.blank}. Give each token in order, with | for a space, "
                "and the blank's index among them."
            )
        self._check_options()
        return notes

    def _check_options(self) -> None:
        if self.options.language is not None or self.options.task != "transcribe":
            raise InputError("a CTC model has no choice of `language` or `task`. Leave them out.")

    @property
    def _fixed_length(self) -> int | None:
        length = self.inputs[0].shape[1]
        return length if isinstance(length, int) else None

    @property
    def _chunk_length(self) -> int:
        wanted = self.options.chunk_length_s * self.options.sampling_rate
        return self._fixed_length or self._in_whole_frames(wanted)

    def _in_whole_frames(self, length: float) -> int:
        hop = self.options.hop_length or 1
        return round(length / hop) * hop

    def inputs_for(self, samples: Array) -> list[Array]:
        heard = samples[: self._chunk_length]
        if self.options.normalize:
            heard = (heard - heard.mean()) / np.sqrt(heard.var() + 1e-7)
        least = self._fixed_length or round(_SHORTEST_SECONDS * self.options.sampling_rate)
        return [np.pad(heard, (0, max(least - len(heard), 0)))[None]]

    def transcribe(self, runner: Runner, clip: Clip) -> str:
        self._check_options()
        assert self.labels is not None
        tokens = [token for token, _ in itertools.groupby(self._best_tokens(runner, clip))]
        text = "".join(self.labels[token] for token in tokens if token != self.options.blank)
        return text.translate(_SPACES).strip()

    def _best_tokens(self, runner: Runner, clip: Clip) -> Iterator[int]:
        """One for each frame. A sixth at either end of a chunk is only context for the rest."""
        length, total = self._chunk_length, len(clip.samples)
        margin = self._in_whole_frames(length / 6)
        for start in range(0, total, length - 2 * margin):
            (waveform,) = self.inputs_for(clip.samples[start:])
            scores = runner(waveform)[0][0]
            if np.isnan(scores).any():
                raise StageError(f"the build gives NaN for the audio {clip.name}.")
            best = scores.argmax(1)
            hop, is_last = self._hop(waveform, len(best)), start + length >= total
            low, high = margin if start else 0, total - start if is_last else length - margin
            yield from best[round(low / hop) : max(round(high / hop), 1)].tolist()
            if is_last:
                return

    def _hop(self, waveform: Array, frames: int) -> float:
        return self.options.hop_length or waveform.shape[1] / frames

    def scored_steps(self, batch: Batch, count: int) -> Array:
        (waveform,) = batch.inputs
        padding = (waveform[:, ::-1] != 0).argmax(1)[:, None]
        return np.arange(count) * self._hop(waveform, count) < waveform.shape[1] - padding
