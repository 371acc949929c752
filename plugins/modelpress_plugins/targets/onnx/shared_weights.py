"""One file of weights for several graphs."""

import hashlib
from pathlib import Path
from typing import Any

import onnx_ir as ir

SMALLEST_BYTES = 1024
"""Smaller tensors stay in their graph: shapes and axes must, for shape inference."""
_ALIGNMENT = 64


class SharedWeights:
    """Equal bytes are stored once, whichever graph has them and in whatever shape."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[bytes, int] = {}
        path.write_bytes(b"")

    def add(self, content: Any) -> int:
        """Where these bytes start in the file."""
        key = hashlib.sha256(content).digest()
        if key not in self._offsets:
            with self.path.open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                self._offsets[key] = file.tell()
                file.write(content)
        return self._offsets[key]

    def take_from(self, model: ir.Model) -> None:
        """Move the model's weights here. Save it in the same folder."""
        for value in (value for graph in model.graphs() for value in graph.initializers.values()):
            tensor = value.const_value
            if tensor is not None and tensor.nbytes >= SMALLEST_BYTES:
                value.const_value = ir.ExternalTensor(
                    self.path.name,
                    self.add(tensor.tobytes()),
                    tensor.nbytes,
                    tensor.dtype,
                    shape=ir.Shape(tensor.shape.numpy()),
                    name=str(value.name),
                    base_dir=self.path.parent,
                )
