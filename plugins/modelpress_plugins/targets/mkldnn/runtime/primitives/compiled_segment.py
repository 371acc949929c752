"""Steps made ready for one size of input: every primitive compiled, every buffer given a place."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.primitives.arena import Arena, Buffer, lay_out
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import (
    Constant,
    PrimitiveCall,
    PrimitiveDescriptor,
    PrimitiveOp,
    Spec,
    View,
    WiredOp,
    size_of,
)
from modelpress_plugins.targets.mkldnn.runtime.primitives.library import (
    Argument,
    Dnnl,
    Handle,
    library,
)


@dataclass(frozen=True)
class _Placed:
    spec: Spec
    buffer: Buffer


class _Call:
    """A primitive with a memory object for each of its arguments."""

    def __init__(
        self,
        description: PrimitiveDescriptor,
        roles: Iterable[int],
        constants: Mapping[int, Constant],
    ) -> None:
        made = library()

        def memory(layout: Handle, address: int | None = None) -> Handle:
            return made.make("memory_create", "memory", layout, made.engine, address)

        self.memories = {role: memory(description.layout(role)) for role in roles}
        for role, constant in constants.items():
            self.memories[role] = memory(constant.layout, constant.tensor.data_ptr())
        self._constants = constants
        arguments = (Argument * len(self.memories))(*starmap(Argument, self.memories.items()))
        primitive = made.make("primitive_create", "primitive", description.handle)
        self.arguments = primitive, made.stream, len(arguments), arguments


class CompiledSegment:
    """Its memory objects point at one call's tensors, so it serves one call at a time."""

    def __init__(
        self, steps: Sequence[WiredOp], inputs: Sequence[Spec], outputs: Sequence[int]
    ) -> None:
        self._calls: list[_Call] = []
        self._memories: dict[Buffer, list[Handle]] = {}
        values = [_Placed(spec, Buffer(spec.nbytes)) for spec in inputs]
        values = self._add_steps(steps, values)

        # A view or a sum in place has its operand's buffer, which may be an input's.
        owners = values[: len(inputs)]
        for index in outputs:
            if all(owner.buffer is not values[index].buffer for owner in owners):
                owners.append(values[index])
        outside = [owner.buffer for owner in owners]
        self._fresh = [owner.spec for owner in owners[len(inputs) :]]
        self._outputs: list[tuple[int, Spec | None]] = []
        for value in (values[index] for index in outputs):
            place = outside.index(value.buffer)
            self._outputs.append((place, None if value == owners[place] else value.spec))
        self._outside = [
            (memory, index)
            for index, buffer in enumerate(outside)
            for memory in self._memories.pop(buffer, [])
        ]
        self._offsets, self._size = lay_out(list(self._memories))
        self._arena, self._base = Arena.current(), -1
        self._arguments = [call.arguments for call in self._calls]
        self._point = library().functions["memory_set_data_handle"]
        self._execute = library().functions["primitive_execute"]

    def _add_steps(self, steps: Sequence[WiredOp], inputs: list[_Placed]) -> list[_Placed]:
        values = list(inputs)
        for step, operands in steps:
            values.append(self._add_step(step, [values[index] for index in operands]))
        return values

    def _add_step(self, step: PrimitiveOp, operands: list[_Placed]) -> _Placed:
        described = step(*(operand.spec for operand in operands))
        if isinstance(described, list):
            return self._add_steps(described, operands)[-1]
        if isinstance(described, View):
            return _Placed(described.result, self._in_layout(operands[0], described.operand))
        buffers = {
            role: self._in_layout(
                operand, wanted, copy=role == Dnnl.ARG_DST and not described.in_place
            )
            for (role, wanted), operand in zip(described.operands.items(), operands, strict=True)
        }
        return _Placed(described.result, self._add(described, buffers))

    def _in_layout(self, value: _Placed, wanted: Spec, copy: bool = False) -> Buffer:
        if value.spec.same_layout(wanted) and not copy:
            return value.buffer
        reorder = PrimitiveDescriptor.of_reorder(value.spec.layout(), wanted.layout())
        return self._add(PrimitiveCall(reorder, {}, wanted), {Dnnl.ARG_SRC: value.buffer})

    def _add(self, described: PrimitiveCall, buffers: dict[int, Buffer]) -> Buffer:
        result = buffers.setdefault(Dnnl.ARG_DST, Buffer(described.result.nbytes))
        if scratch := size_of(described.description.layout(Dnnl.ARG_SCRATCHPAD)):
            buffers[Dnnl.ARG_SCRATCHPAD] = Buffer(scratch)
        call = _Call(described.description, buffers, described.constants)
        for role, buffer in buffers.items():
            buffer.used_at(len(self._calls))
            self._memories.setdefault(buffer, []).append(call.memories[role])
        self._calls.append(call)
        return result

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Nothing checks that the inputs have the layouts that it was compiled for."""
        point, execute = self._point, self._execute
        self._arena = arena = Arena.current()
        if (base := arena.reserve(self._size)) != self._base:
            self._base = -1  # An interrupt may leave this half done.
            for buffer, offset in self._offsets.items():
                for memory in self._memories[buffer]:
                    point(memory, base + offset)
            self._base = base
        tensors = [*inputs, *map(Spec.empty, self._fresh)]
        for memory, index in self._outside:
            point(memory, tensors[index].data_ptr())
        for arguments in self._arguments:
            if status := execute(*arguments):
                raise library().failure("primitive_execute", status)
        return [
            tensors[index] if view is None else tensors[index].as_strided(view.shape, view.strides)
            for index, view in self._outputs
        ]


def reordered(source: Constant, layout: Handle) -> Constant:
    def block(layout: Handle) -> Constant:
        return Constant(Spec.plain([size_of(layout)], torch.uint8).empty(), layout)

    description, result = PrimitiveDescriptor.of_reorder(source.layout, layout), block(layout)
    constants = {Dnnl.ARG_SRC.value: source, Dnnl.ARG_DST.value: result}
    if size_of(scratch := description.layout(Dnnl.ARG_SCRATCHPAD)):
        constants[Dnnl.ARG_SCRATCHPAD] = block(scratch)
    call = _Call(description, (), constants)
    library().call("primitive_execute", *call.arguments)
    return result
