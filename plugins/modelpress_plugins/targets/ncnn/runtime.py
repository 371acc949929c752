"""Running a build in ncnn."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from modelpress.api import Array, BuildInfo, InputError
from modelpress_plugins.targets.ncnn.blob_info import Details, Feed, Reading
from modelpress_plugins.targets.ncnn.files import BIN, PARAM, read_param
from modelpress_plugins.targets.ncnn.layers import LARGEST_EXACT

_LOWER_PRECISIONS = (
    *("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic"),
    *("use_bf16_packed", "use_bf16_storage"),
)


class Session:
    """The files as they are on disk, in a `Net` that computes in float32."""

    def __init__(self, folder: Path, info: BuildInfo, threads: int | None) -> None:
        self.folder, self._specs = folder, info.inputs
        self.details = Details.model_validate(info.details)
        text = (folder / PARAM).read_text(encoding="utf-8")
        try:
            self.lines = read_param(text)
        except ValueError as error:
            raise self._damaged(PARAM, str(error)) from error
        if unknown := [line.type for line in self.lines if ncnn.layer_to_index(line.type) < 0]:
            raise self._damaged(PARAM, f"this ncnn has no layer type '{unknown[0]}'")
        # ncnn notices neither surplus bytes nor, from every layer, missing ones.
        if (size := (folder / BIN).stat().st_size) != self.details.bin_bytes:
            raise self._damaged(BIN, f"it has {size} bytes, not {self.details.bin_bytes}")
        self.net = ncnn.Net()
        for option in _LOWER_PRECISIONS:
            setattr(self.net.opt, option, False)
        if threads is not None:
            self.net.opt.num_threads = threads
        if self.net.load_param_mem(text):
            raise self._damaged(PARAM, "ncnn rejects it")
        if self.net.load_model(str(folder / BIN)):
            raise self._damaged(BIN, "ncnn rejects it")

    def __call__(self, *inputs: Array) -> list[Array]:
        outputs = self.read(inputs, self.details.outputs)
        for array in outputs:
            if array.dtype.kind == "i":
                _check_exact(array, f"an output of {self.folder}")
        return outputs

    def read(
        self, inputs: Sequence[Array], readings: Sequence[Reading], probing: bool = False
    ) -> list[Array]:
        """Run each sample, and fetch some blobs. `probing` keeps inner ones, of any shape."""
        runs = []
        for sample in self.samples(inputs):
            extractor = self.extractor(sample)
            extractor.set_light_mode(not probing)
            runs.append([self._fetch(extractor, reading, not probing) for reading in readings])
        return [
            parts[0] if len(parts) == 1 else np.concatenate(parts, reading.batch_axis)
            for reading, *parts in zip(readings, *runs, strict=True)
        ]

    def samples(self, inputs: Sequence[Array]) -> list[Sequence[Array]]:
        pairs = [(a, feed.batch_axis) for a, feed in zip(inputs, self.details.inputs, strict=True)]
        for spec, array in zip(self._specs, inputs, strict=True):
            for dim, size in zip(spec.shape, array.shape, strict=True):
                if isinstance(dim, str) and size < (smallest := self.details.smallest[dim]):
                    raise InputError(
                        f"{self.folder} needs '{dim}' to be at least {smallest}, not {size}: "
                        "some layer's result would be empty."
                    )
        count = next((array.shape[axis] for array, axis in pairs if axis is not None), 1)
        return [
            [array if axis is None else array.take([index], axis) for array, axis in pairs]
            for index in range(count)
        ]

    def extractor(self, sample: Sequence[Array]) -> Any:
        extractor = self.net.create_extractor()
        for index, (array, feed) in enumerate(zip(sample, self.details.inputs, strict=True)):
            data = _as_blob(array, feed, f"input {index} of {self.folder}")
            # A Mat only borrows the array, and in-place layers need one that owns its memory.
            if extractor.input(f"in{index}", ncnn.Mat(data).clone()):
                raise self._damaged(PARAM, f"it has no blob 'in{index}'")
        return extractor

    def blob(self, extractor: Any, name: str) -> Array:
        code, mat = extractor.extract(name)
        if code or mat.empty():
            raise InputError(
                f"ncnn failed with code {code} on {self.folder}. If memory did not run out, the "
                "build is damaged: build it again."
            )
        return np.array(mat)

    def _fetch(self, extractor: Any, reading: Reading, strict: bool) -> Array:
        array = self.blob(extractor, reading.blob)
        try:
            return reading.restore(array).astype(reading.dtype, copy=False)
        except (ValueError, IndexError):
            if not strict:
                return array
            cause = f"'{reading.blob}' has the shape {list(array.shape)}, not {reading.shape}"
            raise self._damaged(PARAM, cause) from None

    def _damaged(self, file: str, cause: str) -> InputError:
        return InputError(f"{self.folder / file} is damaged ({cause}). Build it again.")


def _as_blob(array: Array, feed: Feed, what: str) -> Array:
    if feed.vocabulary is not None and not 0 <= array.min() <= array.max() < feed.vocabulary:
        raise InputError(f"{what} must hold indices from 0 to {feed.vocabulary - 1}.")
    if array.dtype.kind == "i":
        _check_exact(array, what)
    layout = (-1, *array.shape[array.ndim - feed.rank + 1 :])
    return np.ascontiguousarray(array.reshape(layout), np.int32 if feed.vocabulary else np.float32)


def _check_exact(array: Array, what: str) -> None:
    if max(-int(array.min()), int(array.max())) >= LARGEST_EXACT:
        raise InputError(
            f"{what} has integers of {LARGEST_EXACT} or more, which ncnn's float32 blobs cannot "
            "hold exactly. Use the onnx target."
        )
