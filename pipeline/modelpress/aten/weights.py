"""The source's own tensors, as constants: one per tensor, however many names it has."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from modelpress.aten.calls.dispatch import Dispatcher
from modelpress.aten.calls.lowering import check_dtype
from modelpress.aten.errors import Inexpressible, observer_is_on
from modelpress.aten.mutation.memory import Tensor
from modelpress.ir.graph import Value
from modelpress.ops.tensors import dtype_name


def _identity(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class Weights:
    def __init__(self, calls: Dispatcher, named: Iterable[tuple[str, torch.Tensor]]) -> None:
        self._calls = calls
        self._names: dict[tuple[Any, ...], str] = {}
        self._made: dict[tuple[Any, ...], tuple[Tensor, Value, torch.Tensor]] = {}
        """The source is kept so that no later tensor can take its address."""
        for name, tensor in named:
            if tensor.layout == torch.strided:
                self._names.setdefault(_identity(tensor), name)

    def tensor(self, source: torch.Tensor) -> Tensor:
        check_dtype(dtype_name(source.dtype))
        source = source.detach().to_dense()
        key = _identity(source)
        if key not in self._made:
            value = self._calls.g.graph.constant(source.numpy(), parameter=self._names.get(key))
            tensor = self._calls.tensor(value, like=source)
            tensor.place.root.born = 0  # It was there before any branch that first reads it.
            self._made[key] = tensor, value, source
        return self._made[key][0]

    def changed(self) -> list[Value]:
        """The constants that a call leaves with other content. Ask before dead code is removed."""
        g, found = self._calls.g, []
        consulted = set(g.consulted)
        for tensor, initial, _ in self._made.values():
            if (final := tensor.place.root.content) is not initial:
                data = None if final is None else g.known(final)
                if data is None or not np.array_equal(data, np.asarray(initial.data)):
                    found.append(initial)
        g.consulted = consulted  # It was not the program that looked.
        return found

    def refuse_state(self, changed: Iterable[Value]) -> None:
        """A write to a buffer is harmless only if the next call cannot tell."""
        g = self._calls.g
        read = g.consulted | set(g.graph.constants())
        for initial in filter(read.__contains__, changed):
            what = f"'{initial.parameter}'" if initial.parameter else "a tensor"
            if "activation_post_process" in what or "fake_quant" in what:
                raise observer_is_on(f"the quantizer with {what}")
            raise Inexpressible(
                f"the model changes {what} in each call and reads it in the next, and a build "
                "keeps no state. Make it an input and an output instead"
            )
