"""One sequence in ONNX Runtime. A layer's past and present are one buffer, so nothing is copied."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnxruntime

from modelpress.api import Array

FIRST_CAPACITY = 256
"""In tokens. It doubles when it is reached, as a whole context may take gigabytes."""
_INTEGERS = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}


class CachedSequence:
    def __init__(self, session: onnxruntime.InferenceSession, encoded: Mapping[str, Array]) -> None:
        self._session, self._binding = session, session.io_binding()
        tokens, _, *others = session.get_inputs()
        self._dtype, self._encoded, self._length = _INTEGERS[tokens.type], encoded, 0
        self._logits = np.empty(session.get_outputs()[0].shape, np.float32)
        self._binding.bind_ortvalue_output("logits", _view(self._logits))
        for name, array in encoded.items():
            self._binding.bind_cpu_input(name, array)
        self._cache = {
            past.name: np.zeros([1, past.shape[1], 0, past.shape[3]], np.float32)
            for past in others
            if past.name not in encoded
        }
        self._mask = np.ones((1, 0), np.int64)

    def __call__(self, tokens: Sequence[int]) -> Array:
        total, ids = self._length + len(tokens), np.array([tokens], self._dtype)
        if total > self._mask.size:
            self._grow(max(FIRST_CAPACITY, 2 ** (total - 1).bit_length()))
        self._binding.bind_cpu_input("input_ids", ids)
        self._binding.bind_cpu_input("attention_mask", self._mask[:, :total])
        self._session.run_with_iobinding(self._binding)
        self._length = total
        return self._logits[0, 0].copy()

    def _grow(self, capacity: int) -> None:
        self._mask = np.ones((1, capacity), np.int64)
        for name, old in self._cache.items():
            new = self._cache[name] = np.zeros((*old.shape[:2], capacity, old.shape[3]), old.dtype)
            new[:, :, : self._length] = old[:, :, : self._length]
            buffer = _view(new)
            self._binding.bind_ortvalue_input(name, buffer)
            self._binding.bind_ortvalue_output(name.replace("past_key_values", "present"), buffer)


def _view(array: Array) -> onnxruntime.OrtValue:
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)
