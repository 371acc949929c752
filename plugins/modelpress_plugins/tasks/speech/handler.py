"""What all recognizers share: clips go in, and each step of the output scores the tokens."""

import io
import time
import wave
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    Clip,
    Code,
    InputError,
    Rows,
    Runner,
    StageError,
    TaskHandler,
    read_audio,
)
from modelpress_plugins.tasks.speech import SpeechOptions


class SpeechHandler(TaskHandler, ABC):
    options: SpeechOptions
    batch_size = 1
    result_metrics = ("wer", "wer_to_source")
    takes_tensors = True

    @abstractmethod
    def inputs_for(self, samples: Array) -> list[Array]:
        """A batch of one, from as much of a clip as the model hears at once."""

    @abstractmethod
    def transcribe(self, runner: Runner, clip: Clip) -> str: ...

    @abstractmethod
    def scored_steps(self, batch: Batch, count: int) -> Array:
        """A mask of the shape [batch, count]: the output's steps that a transcript depends on."""

    def check_outputs(self, outputs: Sequence[Array]) -> list[str]:
        if isinstance(self.preprocess, Code):
            raise InputError(
                f"the task '{self.task.name}' prepares clips itself. Remove model.preprocess, and "
                "have the model compute its features from the waveform."
            )
        if any(isinstance(s.shape[0], int) and s.shape[0] != 1 for s in self.inputs if s.shape):
            raise InputError(
                f"the task '{self.task.name}' takes one clip at a time. Start each shape in "
                "model.inputs with 1."
            )
        if outputs[0].ndim != 3 or len(outputs[0]) != self._batch():
            raise InputError(
                f"the task '{self.task.name}' reads scores of the shape [batch, step, token], and "
                f"the model's first output is {list(outputs[0].shape)}. Choose the scores with "
                "model.outputs, or give another model.task."
            )
        return []

    def _batch(self) -> int:
        size = self.inputs[0].shape[0]
        return self.dims[size] if isinstance(size, str) else 1

    def is_one(self, inputs: Any) -> bool:
        """Samples in a list are one clip, and so is an array with its rate."""
        if not isinstance(inputs, list | tuple):
            return super().is_one(inputs)
        return bool(inputs) and isinstance(inputs[-1], Real)

    def made_up_items(self) -> list[Any]:
        """A WAV file that must be resampled."""
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, self.options.sampling_rate + 1, 0, "NONE", ""))
            writer.writeframes(bytes(2 * self.options.sampling_rate))
        return [file.getvalue()]

    def read(self, item: Any) -> Clip:
        rate = self.options.sampling_rate
        return item if isinstance(item, Clip) and item.rate == rate else read_audio(item, rate)

    def prepare(self, raw: Sequence[Any]) -> list[Array]:
        batches = [self.inputs_for(self.read(item).samples) for item in raw]
        return list(map(np.concatenate, zip(*batches, strict=True)))

    def generate(self, runner: Runner, raw: Any) -> dict[str, str]:
        return {"text": self.transcribe(runner, self.read(raw))}

    def timings(self, runner: Runner, raw: Any) -> Mapping[str, float]:
        clip, start = self.read(raw), time.perf_counter()
        self.transcribe(runner, clip)
        return {"real_time_factor": (time.perf_counter() - start) / clip.seconds}

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """A row for each step."""
        if outputs[0].shape != source[0].shape:
            raise StageError("its output has another shape than the source's.")
        samples, steps = np.nonzero(self.scored_steps(batch, source[0].shape[1]))
        if not len(steps):
            return None
        return Rows(outputs[0][samples, steps], source[0][samples, steps], None, samples)
