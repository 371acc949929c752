"""Consecutive steps as one function of tensors, with a plan for each size that it meets."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel
from modelpress_plugins.targets.mkldnn.runtime.primitives.compiled_segment import (
    CompiledSegment,
    Wired,
)
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import PrimitiveOp, Spec
from modelpress_plugins.targets.mkldnn.runtime.primitives.library import Refused, exclusive

SIZES_KEPT = 64


class _Plans:
    """Those for one size of input. Calls at the same time get one each."""

    def __init__(self, _threads: int, *inputs: Any) -> None:
        """A primitive divides its work among the threads that there were when it was made."""
        self.specs = [Spec(tuple(shape), strides, dtype) for shape, strides, dtype in inputs]
        self.dense = all(spec.is_dense for spec in self.specs)
        self.idle: list[CompiledSegment] = []
        self.refusal: str | None = None


class Segment:
    def __init__(self, steps: Sequence[Wired], outputs: Sequence[int]) -> None:
        self._steps, self._outputs = steps, outputs
        self._plans = functools.lru_cache(SIZES_KEPT)(_Plans)

    def __call__(self, *inputs: Tensor) -> list[Tensor] | None:
        """None, and nothing done, if a step does not take such inputs."""
        try:
            return self.run(*inputs)
        except Refused:
            return None

    def run(self, *inputs: Tensor) -> list[Tensor]:
        specs = [(x.shape, x.stride(), x.dtype) for x in inputs]
        plans = self._plans(torch.get_num_threads(), *specs)
        try:
            plan = plans.idle.pop()
        except IndexError:
            plan = None
        if plan is None:
            if not plans.dense and all(x.numel() for x in inputs):
                pairs = zip(inputs, plans.specs, strict=True)
                return self.run(*(x if spec.is_dense else x.clone() for x, spec in pairs))
            plan = self._new(plans)
        outputs = plan.run(inputs)
        plans.idle.append(plan)
        return outputs

    def _new(self, plans: _Plans) -> CompiledSegment:
        if plans.refusal is None:
            try:
                with exclusive:  # Steps share their packed weights, and may repack them.
                    return CompiledSegment(self._steps, plans.specs, self._outputs)
            except Refused as error:
                plans.refusal = str(error)
        raise Refused(plans.refusal)


def alone(step: PrimitiveOp, operands: int, otherwise: Kernel | None = None) -> Kernel:
    """One step as a kernel."""
    segment = Segment([Wired(step, range(operands))], [operands])
    if otherwise is None:
        return lambda *inputs: segment.run(*inputs)[0]
    return lambda *inputs: (segment(*inputs) or [otherwise(*inputs)])[0]
