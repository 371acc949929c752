"""Sizes that may depend on a dynamic input dimension.

Rules compute with them as with integers. Where one needs the number itself, it is refused.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

_BEYOND_ANY_SIZE = 2**30

Size: TypeAlias = Any
"""An `int` or a `DynamicSize`."""

Shape: TypeAlias = tuple[Size, ...]


class Inexpressible(Exception):
    """Why a rule cannot go on. The lowering adds the op and the layer."""

    way_out: str | None = None


class NeedsFixedSize(Inexpressible):
    """A refusal whose cause is a dynamic size."""

    way_out = "Give fixed sizes in the recipe's model.inputs, or use the onnx target."


@dataclass(frozen=True)
class DynamicSize:
    """`factor` times the atoms. An atom is a dimension's name, or (function, size, size)."""

    atoms: tuple[Any, ...]
    factor: int = 1

    def __mul__(self, other: Size) -> Size:
        atoms, factor = _parts(other)
        return _product(self.atoms + atoms, self.factor * factor)

    def __add__(self, other: Size) -> Size:
        match self.atoms, self.factor, other:
            case _, _, 0:
                return self
            case [("+", base, int(offset))], 1, int():
                return base + (offset + other)
            case _, _, DynamicSize() if other.atoms == self.atoms:
                return _product(self.atoms, self.factor + other.factor)
        return _atom("+", self, other)

    def __floordiv__(self, other: Size) -> Size:
        atoms, factor = _parts(other)
        mine, theirs = Counter(self.atoms), Counter(atoms)
        if theirs <= mine and self.factor % factor == 0:
            return _product((mine - theirs).elements(), self.factor // factor)
        return _atom("//", self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _atom("//", other, self)

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: int) -> Size:
        return self * -1 + other

    def __index__(self, *_: Any) -> NoReturn:
        raise NeedsFixedSize("it needs a fixed size where this model's is dynamic")

    __rmul__, __radd__ = __mul__, __add__
    __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __rmod__ = __index__
    __truediv__ = __rtruediv__ = __index__


def _parts(size: Size) -> tuple[tuple[Any, ...], int]:
    return (size.atoms, size.factor) if isinstance(size, DynamicSize) else ((), size.__index__())


def _product(atoms: Iterable[Any], factor: int) -> Size:
    atoms = tuple(sorted(atoms, key=repr))
    return DynamicSize(atoms, factor) if atoms and factor else factor


def _atom(function: str, left: Size, right: Size) -> DynamicSize:
    return DynamicSize(((function, left, right),))


_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "//": lambda a, b: a // b if b else 0,
    "max": max,
    "min": min,
}


def evaluate(size: Size, dims: Mapping[str, int], known: dict[int, int]) -> int:
    """The size for these dimensions. `known` remembers shared parts of formulas, by identity."""
    if not isinstance(size, DynamicSize):
        return int(size)
    if id(size) not in known:
        known[id(size)] = size.factor * math.prod(
            dims[atom]
            if isinstance(atom, str)
            else _FUNCTIONS[atom[0]](*(evaluate(part, dims, known) for part in atom[1:]))
            for atom in size.atoms
        )
    return known[id(size)]


def is_fixed(*sizes: Size) -> bool:
    return not any(isinstance(size, DynamicSize) for size in sizes)


def is_nonnegative(size: Size) -> bool:
    """Whether it is certain not to be negative."""
    if not isinstance(size, DynamicSize):
        return bool(size >= 0)
    return size.factor > 0 and all(
        isinstance(atom, str) or (any if atom[0] == "max" else all)(map(is_nonnegative, atom[1:]))
        for atom in size.atoms
    )


def larger(left: Size, right: Size) -> Size:
    if is_fixed(left, right):
        return max(left, right)
    is_settled = left == right or (right == 0 and is_nonnegative(left))
    return left if is_settled else _atom("max", left, right)


def smaller(left: Size, right: Size) -> Size:
    if is_fixed(left, right):
        return min(left, right)
    is_settled = left == right or (left == 0 and is_nonnegative(right))
    return left if is_settled else _atom("min", left, right)


def floor_quotient(a: Size, b: Size) -> Size | None:
    """None if either may be negative, since ncnn's shape expressions round towards zero."""
    return a // b if is_nonnegative(a) and is_nonnegative(b) else None


def _bound(index: Size | None, size: Size) -> Size:
    """A slice's bound as a place within the axis."""
    if index is None or (is_fixed(index) and index >= _BEYOND_ANY_SIZE):
        return size
    if is_nonnegative(index):
        return smaller(index, size)
    if is_fixed(index):
        return larger(size + max(index, -_BEYOND_ANY_SIZE), 0)
    is_negative = smaller(larger(index * -1, 0), 1)
    return larger(smaller(index + size * is_negative, size), 0)


def slice_span(size: Size, start: Size | None, end: Size | None, step: int) -> tuple[Size, Size]:
    """A slice's first place and its number of elements."""
    first = _bound(start or 0, size)
    return first, larger((_bound(end, size) - first + (step - 1)) // step, 0)


def position(index: Size, size: Size) -> Size:
    """An index as a place within the axis."""
    return index if is_nonnegative(index) else _bound(index, size)


class WindowAxis(NamedTuple):
    """How a window slides along one axis."""

    kernel: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def windows(self, size: Size) -> Size:
        return (size + (self.before + self.after - self.extent + self.stride)) // self.stride


def window_axes(
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool = False,
    dilation: Sequence[int] = (1, 1, 1),
) -> list[WindowAxis]:
    """Ceil mode is floor mode with more padding at the end, short of a window of padding alone."""
    axes = list(map(WindowAxis, kernel_size, stride, padding, padding, dilation))
    if not ceil_mode:
        return axes
    return [a._replace(after=min(a.after + a.stride, a.extent) - 1) for a in axes]
