"""What rules compute with: tensors that have ATen's ops as methods."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
import torch

from modelpress.api import Array, Capture, Value, WeightGrid, torch_internals
from modelpress_plugins.importers.onnx.errors import Unsupported

aten = torch.ops.aten

Number: TypeAlias = Any
"""A Python number, or `Capture`'s stand-in for one. Those have arithmetic, but no comparisons."""

_OVERLOADS = {
    "arange": "start_step",
    "flatten": "using_ints",
    "mean": "dim",
    "pow": "Tensor_Tensor",
    "prod": "dim_int",
    "select": "int",
    "sum": "dim_IntList",
    "to": "dtype",
    "transpose": "int",
    "where": "self",
}
"""For a name without one. Any other has the overload `Tensor`, or else the default."""

_LARGEST_FOLDED = 2**16
"""In elements. `simplify` decides whether a larger `full` or `expand` is worth storing."""

_KEEP_THE_SIGN = frozenset({"add", "mul", "floor_divide", "remainder", "maximum", "minimum"})


def is_known(*numbers: Number) -> bool:
    return all(isinstance(number, int | float) for number in numbers)


def _methods(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """An operator's method, and its reflected one."""
    return (lambda a, b: a.g.op(name, a, b)), (lambda b, a: b.g.op(name, b.like(a), b))


class Tensor:
    """A constant, a few numbers that come from sizes, or a value of the graph."""

    def __init__(self, g: Emitter, content: Any, dtype: torch.dtype | None = None) -> None:
        self.g, self._content, self._dtype = g, content, dtype
        self.data: torch.Tensor | None = content if torch.is_tensor(content) else None
        """The elements of a constant."""
        self.numbers: Array | None = content if isinstance(content, np.ndarray) else None
        """The elements as objects, if some are known only at run time."""
        self.stored_as: ir.DataType | None = None
        """Its type in the file, if no graph holds that, and `dtype` is a wider one."""

    @property
    def stand_in(self) -> Any:
        """What `Capture` takes for it."""
        if self.data is not None:
            return self.g.capture.constant(self.data)
        if self.numbers is not None:
            content = [self.numbers.tolist()]
            return self.g.capture.call(aten.tensor.default, content, {"dtype": self._dtype})
        return self._content

    @property
    def value(self) -> Value:
        return self.g.capture.value_of(self.stand_in)

    @property
    def dtype(self) -> torch.dtype:
        if self.data is not None:
            return self.data.dtype
        return self._dtype or getattr(torch, self.value.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def rank(self) -> int:
        is_traced = self.data is None and self.numbers is None
        return self.value.rank if is_traced else self._content.ndim

    @property
    def shape(self) -> list[Number]:
        if self.data is None and self.numbers is None:
            return self.g.capture.call(aten.size.default, [self._content])
        return list(self._content.shape)

    def to(self, dtype: torch.dtype) -> Tensor:
        return self if dtype == self.dtype else self.g.op("to", self, dtype)

    def widened(self) -> Tensor:
        """For a formula whose steps float16 cannot hold."""
        return self.to(torch.float32) if self.dtype == torch.float16 else self

    def like(self, number: Number) -> Tensor:
        """A number as a tensor of this one's dtype."""
        return self.g.tensor(number, self.dtype)

    def tolist(self) -> list[Number]:
        """The elements, flat. Their count must be fixed."""
        if self.data is not None or self.numbers is not None:
            return self._content.ravel().tolist()
        if not is_known(count := math.prod(self.shape)):
            raise Unsupported("the number of its settings is known only at run time")
        flat = self if self.rank < 2 else self.reshape([count])
        parts = [flat.select(0, index) for index in range(count)] if self.rank else [self]
        return [self.g.capture.call(aten.item.default, [part.stand_in]) for part in parts]

    def item(self) -> Number:
        (number,) = (self.reshape([]) if self.rank and self.numbers is None else self).tolist()
        return number

    def along(self, axis: int, rank: int) -> Tensor:
        """A vector, in the shape that broadcasts along one of `rank` axes."""
        return self if axis == rank - 1 else self.reshape([-1, *[1] * (rank - 1 - axis)])

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.g.op, name, self)

    __add__, __radd__ = _methods("add")
    __sub__, __rsub__ = _methods("sub")
    __mul__, __rmul__ = _methods("mul")
    __truediv__, __rtruediv__ = _methods("div")


class Emitter:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.weight_grids: dict[Value, WeightGrid] = {}
        """The constants that were stored as integers."""
        self.rounded: dict[Tensor, tuple[Tensor, float, int]] = {}
        """For each quantizer's integers: the floats that they stand for, scale and zero point."""

    def op(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call `[namespace::]name[.overload]`: now on constants, and else in the graph."""
        namespace, _, name = name.rpartition("::")
        name, _, overload = name.partition(".")
        packet = getattr(getattr(torch.ops, namespace or "aten"), name)
        if _can_fold(name, args, kwargs):
            args, kwargs = _map(lambda tensor: tensor.data, (args, kwargs))
            return self.wrap(packet(*args, **kwargs))
        usual = "Tensor" if hasattr(packet, "Tensor") else "default"
        op = getattr(packet, overload or _OVERLOADS.get(name, usual))
        return self.wrap(self.capture.call(op, *self.unwrap((args, kwargs))))

    def canonical(self, op: str, /, **args: Any) -> Tensor:
        return Tensor(self, self.capture.op(op, **self.unwrap(args)))

    def wrap(self, nest: Any) -> Any:
        """Tensors for torch's own and for stand-ins. Only a weight's numbers are not kept."""

        def wrapped(item: Any) -> Any:
            if self.capture.is_tensor(item):
                data = self.capture.value_of(item).data
                is_open = data is None or is_weight(data)
                return Tensor(self, item if is_open else torch.from_numpy(data))
            return Tensor(self, item) if torch.is_tensor(item) else item

        return torch_internals.tree_map(wrapped, nest)

    def unwrap(self, nest: Any) -> Any:
        return _map(lambda tensor: tensor.stand_in, nest)

    def tensor(self, numbers: Any, dtype: torch.dtype = torch.int64) -> Tensor:
        """From a number, or from a list or an array of them."""
        array = np.array(numbers, object)
        if is_known(*array.ravel()):
            return Tensor(self, torch.tensor(array.tolist(), dtype=dtype).reshape(array.shape))
        return Tensor(self, array, dtype)

    def arange(self, end: Number, start: Number = 0, step: Number = 1) -> Tensor:
        return self.op("arange", start, end, step, dtype=torch.int64)

    def full(self, size: Sequence[Number], fill: Number, dtype: torch.dtype) -> Tensor:
        return self.op("full", list(size), fill, dtype=dtype)

    def compute(self, name: str, first: Number, second: Number) -> Number:
        """`min`, `max` or a comparison, such as `lt`, of two integers."""
        if name in ("eq", "lt", "le") and is_known(second) and second < 0 and self.is_size(first):
            return False
        namespace = torch.ops.prim if name in ("min", "max") else aten
        return self.capture.call(getattr(namespace, name).int, [first, second])

    def pick(self, condition: Number, then: Number, otherwise: Number) -> Number:
        """One of two integers."""
        if is_known(condition):
            return then if condition else otherwise
        return then if then is otherwise else otherwise + (then - otherwise) * condition

    def is_size(self, number: Number) -> bool:
        """Whether it is made of sizes in a way that cannot give less than zero."""
        if is_known(number):
            return number >= 0
        return _made_of_sizes(self.capture.value_of(number), _KEEP_THE_SIGN, 0)

    def depends_on_data(self, number: Number) -> bool:
        """Whether it was read from a tensor's elements, and not computed from sizes."""
        return not is_known(number) and not _made_of_sizes(self.capture.value_of(number), None)

    def branch(self, condition: Number, then: Callable[[], Any], otherwise: Any) -> Any:
        if is_known(condition):
            return then() if condition else otherwise()
        sides = (lambda side=side: self.unwrap(side()) for side in (then, otherwise))
        return self.wrap(self.capture.branch(condition, *sides))

    def choose(self, index: Number, count: int, compute: Callable[[int], Any]) -> Any:
        """`compute(index % count)`, for a function that needs a known number."""
        index = index % count

        def among(first: int) -> Any:
            is_it = first == count - 1 or self.compute("eq", index, first)
            return self.branch(is_it, lambda: compute(first), lambda: among(first + 1))

        return among(0)

    def loop(
        self,
        count: Number,
        condition: Number,
        carried: Sequence[Any],
        body: Callable[[Number, list[Any]], tuple[Number, Sequence[Any], Sequence[Tensor]]],
        collected: int,
    ) -> tuple[list[Any], list[Any]]:
        """`body(index, carried)` gives the condition, the carried values and those to collect.

        The result has the last carried values, and a sequence for each of the collected.
        """
        capture, lists = self.capture, [self.capture.box([]) for _ in range(collected)]

        def step(index: Number, variables: list[Any]) -> tuple[Number, list[Any]]:
            again, after, items = body(index, self.wrap(variables))
            for box, item in zip(lists, items, strict=True):
                capture.call(aten.append.t, [box, item.stand_in])
            return again, self.unwrap(list(after))

        last = capture.loop(count, condition, self.unwrap(list(carried)), step)
        return self.wrap(last), [self.wrap(capture.call(aten.list.t, [box])) for box in lists]


def is_weight(array: Any) -> bool:
    """Nothing is computed from a weight during import, so that it keeps its name."""
    is_float = array.is_floating_point() if torch.is_tensor(array) else array.dtype.kind == "f"
    return is_float and array.ndim > 1


def numbers_of(setting: Tensor | Sequence[Number] | None) -> list[Number]:
    """Of what older opsets give as an attribute, and newer ones as an input."""
    return setting.tolist() if isinstance(setting, Tensor) else list(setting or ())


def fixed(what: str, number: Number) -> Any:
    if not is_known(number):
        raise Unsupported(f"its {what} is known only at run time")
    return number


def _map(function: Callable[[Tensor], Any], nest: Any) -> Any:
    return torch_internals.tree_map(lambda x: function(x) if isinstance(x, Tensor) else x, nest)


def _can_fold(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    for leaf in torch_internals.tree_leaves((args, kwargs)):
        is_literal = isinstance(leaf, int | float | str | torch.dtype | None)
        if not is_literal and not (isinstance(leaf, Tensor) and leaf.data is not None):
            return False
    return name not in ("full", "expand") or math.prod(args[name == "expand"]) <= _LARGEST_FOLDED


def _made_of_sizes(value: Value, ops: Collection[str] | None, least: float = -math.inf) -> bool:
    if (node := value.producer) is None:
        return value.data is not None and bool((value.data >= least).all())
    if node.op == "size":
        return True
    if node.blocks or (ops is not None and node.op not in ops):
        return False
    return all(not x.rank and _made_of_sizes(x, ops, least) for x in node.inputs)
