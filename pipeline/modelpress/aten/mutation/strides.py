"""Whether `reshape`, `contiguous` and their like gave a view or a copy, which strides decide.

It matters only when one of the two is written to, so calls are merely logged. The first question
replays them on tensors without data, and torch itself gives the answer.
"""

from collections.abc import Mapping
from typing import Any

import torch

from modelpress.aten.emitting.scalars import KINDS, OPERATORS, Scalar
from modelpress.aten.mutation.memory import Tensor
from modelpress.ir.graph import Value
from modelpress.ir.nests import map_instances
from modelpress.ir.types import TensorType
from modelpress.ops.dims import dim_of
from modelpress.ops.tensors import dtype_name, torch_dtype
from modelpress.torch_internals import FakeTensorMode, quiet, tree_leaves

_ANY_SIZE = 2


class Layouts:
    def __init__(self, dims: Mapping[str, int]) -> None:
        self._dims = dims
        self._log: list[tuple[Any, dict[str, Any], Any]] = []
        self._replayed = 0
        self._declared: dict[Tensor, tuple[TensorType, tuple[int, ...] | None]] = {}
        """Each tensor's type, and its strides if they are a weight's own."""
        self._examples: dict[Any, Any] = {}
        self._mode: FakeTensorMode | None = None

    def declare(self, tensor: Tensor, type: TensorType, like: torch.Tensor | None = None) -> None:
        self._declared[tensor] = type, None if like is None else like.stride()

    def log(self, op: Any, args: dict[str, Any], result: Any) -> None:
        self._log.append((op, args, result))

    def share_memory(self, first: Tensor, second: Tensor) -> bool:
        return self.example(first).untyped_storage() is self.example(second).untyped_storage()

    def example(self, tensor: Tensor | Scalar) -> Any:
        """A tensor without data that has the sizes and strides of the captured run."""
        self._mode = self._mode or FakeTensorMode()
        with self._mode, torch.no_grad(), quiet():
            for call in self._log[self._replayed :]:
                self._replay(*call)
            self._replayed = len(self._log)
            return self._example(tensor)

    def result_types(self, op: Any, args: dict[str, Any]) -> list[TensorType]:
        """The dtypes and ranks that the op gives for zeros of the captured run's sizes."""

        def zeros(item: Tensor | Scalar) -> Any:
            example = self.example(item)
            is_number = isinstance(item, Scalar)
            return example if is_number else torch.zeros(example.shape, dtype=example.dtype)

        outputs = op(**map_instances(Tensor | Scalar, zeros, args))
        results = map(torch.as_tensor, tree_leaves(outputs))
        return [TensorType(dtype_name(item.dtype), (None,) * item.ndim) for item in results]

    def _replay(self, op: Any, args: dict[str, Any], result: Any) -> None:
        try:
            examples = op(**map_instances(Tensor | Scalar, self._example, args))
        except Exception:  # noqa: BLE001 - a size depends on data: such results are contiguous
            return
        for item, example in zip(tree_leaves(result), tree_leaves(examples), strict=False):
            if isinstance(item, Tensor) and isinstance(example, torch.Tensor):
                self._examples[item] = example
            elif isinstance(item, Scalar) and isinstance(example, int):
                self._examples.setdefault(item.value, example)

    def _number(self, value: Value) -> Any:
        if value.data is not None:
            return value.data.item()
        node, kind, size = value.producer, KINDS.get(value.dtype, float), dim_of(value)
        if isinstance(size, str):
            return self._dims[size]
        if node and node.op == "to":
            return kind(self._number(node["input"]))
        if node and node.op in OPERATORS and all(operand.rank == 0 for operand in node.inputs):
            return kind(OPERATORS[node.op](*map(self._number, node.inputs)))
        return self._examples.get(value, kind(_ANY_SIZE))

    def _example(self, item: Tensor | Scalar) -> Any:
        if isinstance(item, Scalar):
            return self._number(item.value)
        if item not in self._examples:
            type, strides = self._declared[item]
            shape = [
                dim if isinstance(dim, int) else self._dims.get(dim or "", _ANY_SIZE)
                for dim in type.shape
            ]
            example = torch.empty(shape, dtype=torch_dtype(type.dtype))
            if strides is not None:
                example = torch.empty_strided(shape, strides, dtype=example.dtype)
            self._examples[item] = example
        return self._examples[item]
