"""Adding operators to an operator graph. An `Emitter` is all that an op's rule needs."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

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

Tensors = Mapping[str, Value | Array | None]


class OperatorSpec(NamedTuple):
    """An operator that is not yet in a graph, in the terms of `Emitter.add`."""

    type: str
    arguments: dict[str, Any]
    tensors: Tensors | None = None
    inputs: Sequence[Any] = ()
    outputs: int = 1


class Emitter:
    def __init__(
        self, inputs: Sequence[Value], reserved: Collection[str] = (), within: str | None = None
    ) -> None:
        """`reserved` are the names kept for modules; `within` is the path of a `moduleop`."""
        self.operators: list[Operator] = []
        self.within = within
        self._reserved = reserved
        self._operands: dict[Value, Operand] = {}
        self._names: set[str] = set()
        self._operand_numbers = itertools.count()
        self._numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
        for value in inputs:
            self.bind(value, self.add(INPUT))

    def add(
        self,
        type: str,
        /,
        *inputs: Any,
        name: str | None = None,
        tensors: Tensors | None = None,
        outputs: int | None = None,
        **arguments: Any,
    ) -> Any:
        """Add an operator. Return its operand or, if `outputs` gives their number, a list of them.

        An input is a value of the graph or an operand. So may a keyword be, or a list that holds
        some among integers; any other keyword is a parameter. `name` is a module's path.
        """
        spec = OperatorSpec(type, arguments, tensors, inputs, 1 if outputs is None else outputs)
        operands = self.add_spec(spec, name)
        return operands[0] if outputs is None else operands

    def add_spec(self, spec: OperatorSpec, name: str | None = None) -> list[Operand]:
        """As `add`, but an argument may have any name, `tensors` and `outputs` included."""
        operator = Operator(spec.type, "", list(map(self.operand, spec.inputs)))
        for key, argument in spec.arguments.items():
            if isinstance(argument, list | tuple) and any(map(_is_tensor, argument)):
                argument = self.expression(f"[{','.join(['{}'] * len(argument))}]", *argument)
            if _is_tensor(argument):
                operator.keys[len(operator.inputs)] = key
                operator.inputs.append(self.operand(argument))
            else:
                operator.params[key] = argument
        for key, tensor in (spec.tensors or {}).items():
            if (data := tensor.data if isinstance(tensor, Value) else tensor) is not None:
                operator.tensors[key] = np.atleast_1d(data)
        operator.name = self._name(spec.type, name, operator.tensors)
        operator.outputs = [Operand(str(next(self._operand_numbers))) for _ in range(spec.outputs)]
        self.operators.append(operator)
        return operator.outputs

    def add_module(self, spec: OperatorSpec, name: str, values: Sequence[Value | None]) -> None:
        """Add an operator with an output for each of `values`. One that is None stays unused."""
        operands = self.add_spec(spec._replace(outputs=len(values)), name)
        for value, operand in zip(values, operands, strict=True):
            if value is not None:
                self.bind(value, operand)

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

    def finish(self, outputs: Sequence[Value | Operand]) -> list[Operator]:
        result = outputs[0] if len(outputs) == 1 else self.add("prim::TupleConstruct", *outputs)
        self.add(OUTPUT, result, outputs=0)
        return self.operators

    def _owner(self, constant: Value) -> str | None:
        """A constant is named after the submodule that owns it, as long as that name is free."""
        path = constant.parameter
        if self.within is not None:
            is_inside = path is not None and path.startswith(f"{self.within}.")
            return path if is_inside else f"pnnx_{next(self._numbers['literal']):02}"
        owner = path.rpartition(".")[0] if path else None
        return owner if owner and owner not in self._names and owner not in self._reserved else path

    def _name(self, type: str, path: str | None, keys: Collection[str]) -> str:
        if path and self.within is not None:
            path = ITSELF if path == self.within else path.removeprefix(f"{self.within}.")
        stem = "pnnx_unique" if path else _STEMS.get(type, "pnnx" if "::" in type else type)
        name = re.sub(r"\s", "_", path)[-200:] if path else f"{stem}_{next(self._numbers[stem])}"
        # Names key the archive, where `a` with `b.weight` must not meet `a.b` with `weight`.
        while not self._names.isdisjoint(claimed := {name, *(f"@{name}.{key}" for key in keys)}):
            name = f"{stem}_{next(self._numbers[stem])}"
        self._names |= claimed
        return name


_STEMS = {
    INPUT: "pnnx_input",
    OUTPUT: "pnnx_output",
    ATTRIBUTE: "pnnx_fold",
    EXPRESSION: "pnnx_expr",
}


def _is_tensor(argument: Any) -> bool:
    return isinstance(argument, Value | Operand)
