"""Adding operators to an operator graph. An `Emitter` is all that an op's rule needs."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Value
from modelpress_plugins.targets.pnnx.operators import (
    ATTRIBUTE,
    EXPRESSION,
    INPUT,
    ITSELF,
    OUTPUT,
    Operand,
    Operator,
)
from modelpress_plugins.targets.pnnx.param import literal_of


class Emitter:
    def __init__(self, reserved: Collection[str] = (), within: str | None = None) -> None:
        """`reserved` are the names kept for modules; `within` is the path of a `moduleop`."""
        self.operators: list[Operator] = []
        self.within = within
        self._reserved = reserved
        self._operands: dict[Value, Operand] = {}
        self._names: set[str] = set()
        self._operand_numbers = itertools.count()
        self._numbers: dict[str, itertools.count[int]] = {}

    def add(
        self,
        type: str,
        /,
        *inputs: Any,
        name: str | None = None,
        tensors: Mapping[str, Value | Array | None] | None = None,
        outputs: int | None = None,
        **arguments: Any,
    ) -> Any:
        """Add an operator. Return its operand or, if `outputs` gives their number, a list of them.

        An input is a value of the graph or an operand. So may a keyword be, or a list that holds
        some among integers; any other keyword is a parameter. `name` is a module's path.
        """
        return self.add_with(type, inputs, arguments, name, tensors, outputs)

    def add_with(
        self,
        type: str,
        inputs: Sequence[Any],
        arguments: Mapping[str, Any],
        name: str | None = None,
        tensors: Mapping[str, Value | Array | None] | None = None,
        outputs: int | None = None,
    ) -> Any:
        """`add`, for arguments whose names are not the caller's choice."""
        operator = Operator(type, "", list(map(self.operand, inputs)))
        for key, argument in arguments.items():
            if isinstance(argument, list | tuple) and any(map(_is_tensor, argument)):
                argument = self.expression(f"[{','.join(['{}'] * len(argument))}]", *argument)
            if _is_tensor(argument):
                operator.keys[len(operator.inputs)] = key
                operator.inputs.append(self.operand(argument))
            else:
                operator.params[key] = argument
        for key, tensor in (tensors or {}).items():
            if (data := tensor.data if isinstance(tensor, Value) else tensor) is not None:
                operator.tensors[key] = np.atleast_1d(data)
        operator.name = self._name(type, name, operator.tensors)
        for _ in range(1 if outputs is None else outputs):
            operator.outputs.append(Operand(str(next(self._operand_numbers))))
        self.operators.append(operator)
        return operator.outputs[0] if outputs is None else operator.outputs

    def expression(self, template: str, *arguments: Any) -> Operand:
        """Add a `pnnx.Expression`, with an argument for each `{}`. Scalars are written in place."""
        inputs: list[Any] = []
        words = []
        for argument in arguments:
            word = argument
            if isinstance(argument, Value) and argument.data is not None and argument.rank == 0:
                word = literal_of(argument.data)
            if word is None or _is_tensor(word):
                inputs += [argument] * (argument not in inputs)
                word = f"@{inputs.index(argument)}"
            words.append(word)
        return self.add(EXPRESSION, *inputs, expr=template.format(*words))

    def operand(self, value: Value | Operand) -> Operand:
        if isinstance(value, Operand):
            return value
        if value not in self._operands:
            assert value.data is not None, f"{value} is read before it is made"
            operand = self.add(ATTRIBUTE, name=self._owner(value), tensors={"data": value})
            operand.shape, operand.dtype = value.data.shape or (1,), value.dtype
            if value.rank == 0:
                operand = self.add("Tensor.reshape", operand, shape=[])
            self.bind(value, operand)
        return self._operands[value]

    def bind(self, value: Value, operand: Operand) -> None:
        """Say which operand holds a value."""
        self._operands[value] = operand
        if operand.value is None and not value.type.sequence:
            operand.shape = tuple(dim if isinstance(dim, int) else None for dim in value.shape)
            operand.dtype, operand.value = value.dtype, value

    def begin(self, inputs: Sequence[Value]) -> None:
        for value in inputs:
            self.bind(value, self.add(INPUT))

    def finish(self, outputs: Sequence[Value | Operand]) -> list[Operator]:
        result = outputs[0] if len(outputs) == 1 else self.add("prim::TupleConstruct", *outputs)
        self.add(OUTPUT, result, outputs=0)
        return self.operators

    def _owner(self, constant: Value) -> str | None:
        """A constant is named after the submodule that owns it, as long as that name is free."""
        path = constant.parameter
        if self.within is not None:
            is_inside = path is not None and path.startswith(f"{self.within}.")
            return path if is_inside else f"pnnx_{self._next('literal'):02}"
        owner = path.rpartition(".")[0] if path else None
        return owner if owner and owner not in self._names and owner not in self._reserved else path

    def _name(self, type: str, path: str | None, keys: Collection[str]) -> str:
        if path and self.within is not None:
            path = ITSELF if path == self.within else path.removeprefix(f"{self.within}.")
        stem = "pnnx_unique" if path else _STEMS.get(type, "pnnx" if "::" in type else type)
        name = re.sub(r"\s", "_", path)[-200:] if path else f"{stem}_{self._next(stem)}"
        # Names key the archive, where `a` with `b.weight` must not meet `a.b` with `weight`.
        while not self._names.isdisjoint(claimed := {name, *(f"@{name}.{key}" for key in keys)}):
            name = f"{stem}_{self._next(stem)}"
        self._names |= claimed
        return name

    def _next(self, stem: str) -> int:
        return next(self._numbers.setdefault(stem, itertools.count()))


_STEMS = {
    INPUT: "pnnx_input",
    OUTPUT: "pnnx_output",
    ATTRIBUTE: "pnnx_fold",
    EXPRESSION: "pnnx_expr",
}


def _is_tensor(argument: Any) -> bool:
    return isinstance(argument, Value | Operand)
