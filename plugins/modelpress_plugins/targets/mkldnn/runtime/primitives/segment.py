"""Consecutive steps as one function of tensors, compiled for each size of input."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel
from modelpress_plugins.targets.mkldnn.runtime.primitives.compiled_segment import CompiledSegment
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import (
    PrimitiveOp,
    Spec,
    WiredOp,
)
from modelpress_plugins.targets.mkldnn.runtime.primitives.library import Refused, creation_lock

SIZES_KEPT = 64


class _CompiledCopies:
    """A segment compiled for one size of input. Concurrent calls get a copy each."""

    def __init__(self, _threads: int, *inputs: Any) -> None:
        """A primitive divides its work among the threads that there were when it was made."""
        self.specs = [Spec(tuple(shape), strides, dtype) for shape, strides, dtype in inputs]
        self.dense = all(spec.is_dense for spec in self.specs)
        self.idle: list[CompiledSegment] = []
        self.refusal: str | None = None


class Segment:
    def __init__(self, steps: Sequence[WiredOp], outputs: Sequence[int]) -> None:
        self._steps, self._outputs = steps, outputs
        self._copies_for = functools.lru_cache(SIZES_KEPT)(_CompiledCopies)

    def __call__(self, *inputs: Tensor) -> list[Tensor] | None:
        """None, and nothing done, if a step does not take such inputs."""
        try:
            return self.run(*inputs)
        except Refused:
            return None

    def run(self, *inputs: Tensor) -> list[Tensor]:
        specs = [(x.shape, x.stride(), x.dtype) for x in inputs]
        copies = self._copies_for(torch.get_num_threads(), *specs)
        try:
            compiled = copies.idle.pop()
        except IndexError:
            compiled = None
        if compiled is None:
            if not copies.dense and all(x.numel() for x in inputs):
                pairs = zip(inputs, copies.specs, strict=True)
                return self.run(*(x if spec.is_dense else x.clone() for x, spec in pairs))
            compiled = self._new(copies)
        outputs = compiled.run(inputs)
        copies.idle.append(compiled)
        return outputs

    def _new(self, copies: _CompiledCopies) -> CompiledSegment:
        if copies.refusal is None:
            try:
                with creation_lock:  # Steps share their packed weights, and may repack them.
                    return CompiledSegment(self._steps, copies.specs, self._outputs)
            except Refused as error:
                copies.refusal = str(error)
        raise Refused(copies.refusal)


def as_kernel(step: PrimitiveOp, operands: int, otherwise: Kernel | None = None) -> Kernel:
    """One step as a kernel."""
    segment = Segment([WiredOp(step, range(operands))], [operands])
    if otherwise is None:
        return lambda *inputs: segment.run(*inputs)[0]
    return lambda *inputs: (segment(*inputs) or [otherwise(*inputs)])[0]
