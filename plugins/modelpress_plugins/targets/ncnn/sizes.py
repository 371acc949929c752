"""Sizes that may depend on a dynamic input dimension.

Rules compute with them as with integers. Where one needs the number itself, it is refused.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, NoReturn, TypeAlias

_BEYOND_ANY_SIZE = 2**30
_LONGEST_FORMULA = 20_000
TOO_LONG = "its dynamic sizes are too long a formula"

Size: TypeAlias = Any
"""An `int` or a `DynamicSize`."""

Shape: TypeAlias = tuple[Size, ...]


class Inexpressible(Exception):
    """Why a rule cannot go on. The lowering adds the op and the layer."""

    way_out: str | None = None


class NeedsFixedSize(Inexpressible):
    """A refusal whose cause is a dynamic size."""

    way_out = "Give fixed sizes in the recipe's model.inputs."


@dataclass(frozen=True)
class DynamicSize:
    """`factor` times the atoms. An atom is a dimension's name, or (function, size, size)."""

    atoms: tuple[Any, ...]
    factor: int = 1

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.atoms, self.factor))

    @functools.cached_property
    def length(self) -> int:
        """The number of atoms in its formula, written out."""
        parts = [part for atom in self.atoms if not isinstance(atom, str) for part in atom[1:]]
        return len(self.atoms) + sum(map(formula_length, parts))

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
        mine, theirs = _terms(self), _terms(other)
        if any(atoms in theirs for atoms in mine if atoms):
            mine.update(theirs)
            ordered = sorted(mine, key=lambda atoms: (not atoms, repr(atoms)))
            return sum(_product(atoms, mine[atoms]) for atoms in ordered)
        return _atom("+", self, other)

    def __floordiv__(self, other: Size) -> Size:
        atoms, factor = _parts(other)
        mine, theirs = Counter(self.atoms), Counter(atoms)
        if theirs <= mine and self.factor % factor == 0:
            return _product((mine - theirs).elements(), self.factor // factor)
        return _atom("//", self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _atom("//", other, self) if other else 0

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: int) -> Size:
        return self * -1 + other

    def __index__(self, *_: Any) -> NoReturn:
        raise NeedsFixedSize("it needs a fixed size where this model's is dynamic")

    __rmul__, __radd__ = __mul__, __add__
    __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __rmod__ = __index__
    __truediv__ = __rtruediv__ = __index__


def formula_length(size: Size) -> int:
    return size.length if isinstance(size, DynamicSize) else 0


def _parts(size: Size) -> tuple[tuple[Any, ...], int]:
    return (size.atoms, size.factor) if isinstance(size, DynamicSize) else ((), size.__index__())


def _product(atoms: Iterable[Any], factor: int) -> Size:
    atoms = tuple(sorted(atoms, key=repr))
    return DynamicSize(atoms, factor) if atoms and factor else factor


def _terms(size: Size) -> Counter[tuple[Any, ...]]:
    """The size as a sum: the factor of each product of atoms."""
    match _parts(size):
        case [("+", left, right)], factor:
            terms = _terms(left)
            terms.update(_terms(right))
            return Counter({atoms: factor * count for atoms, count in terms.items()})
    return Counter(dict([_parts(size)]))


def _atom(function: str, left: Size, right: Size) -> DynamicSize:
    size = DynamicSize(((function, left, right),))
    # Each layer may repeat its input's formula several times, which grows without bound.
    if size.length > _LONGEST_FORMULA:
        raise NeedsFixedSize(TOO_LONG)
    return size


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


class Range(NamedTuple):
    """The least and the most that a size can be. Either may be infinite."""

    low: Any
    high: Any


@functools.lru_cache(maxsize=4096)
def range_of(size: Size) -> Range:
    """Term by term, h - 2 * (h // 2) could be anything. As the rest of a division it is 0 or 1."""
    by_terms = [(factor, _product_range(atoms)) for atoms, factor in _terms(size).items()]
    by_rests = [(factor, range) for (_, range), factor in _linear_form(size).items()]
    lows, highs = zip(_sum_range(by_terms), _sum_range(by_rests), strict=True)
    low, high = max(lows), min(highs)
    return Range(
        math.ceil(low) if math.isfinite(low) else low,
        math.floor(high) if math.isfinite(high) else high,
    )


def _sum_range(terms: Iterable[tuple[Any, Range]]) -> Range:
    ends = [sorted(factor * end for end in range) for factor, range in terms if factor]
    return Range(sum(low for low, _ in ends), sum(high for _, high in ends))


def _product_range(atoms: tuple[Any, ...]) -> Range:
    ranges = list(map(_atom_range, atoms))
    if len(ranges) == 1:
        return ranges[0]
    if any(low < 0 for low, _ in ranges):
        return Range(-math.inf, math.inf)
    return Range(math.prod(low for low, _ in ranges), math.inf if atoms else 1)


def _atom_range(atom: Any) -> Range:
    if isinstance(atom, str):
        return Range(1, math.inf)  # No blob is empty.
    function, left, right = atom[0], range_of(atom[1]), range_of(atom[2])
    if function != "//":
        return Range(*map(_FUNCTIONS[function], left, right))
    if is_fixed(atom[2]) and atom[2] > 0:
        return Range(*(end // atom[2] if math.isfinite(end) else end for end in left))
    return Range(0 if min(left.low, right.low) >= 0 else -math.inf, math.inf)


def _linear_form(size: Size) -> dict[tuple[Any, Range], Fraction]:
    """The factor of each unknown, given with its range, where a // n is (a - rest) / n."""
    form: dict[tuple[Any, Range], Fraction] = defaultdict(Fraction)
    for atoms, factor in _terms(size).items():
        match atoms:
            case [("//", dividend, int(divisor))] if divisor > 0:
                for unknown, share in _linear_form(dividend).items():
                    form[unknown] += share * factor / divisor
                form[atoms, Range(0, divisor - 1)] -= Fraction(factor, divisor)
            case _:
                form[atoms, _product_range(atoms)] += factor
    return form


def settled(size: Size) -> Size:
    """The number, if the formula can give only one."""
    low, high = range_of(size)
    return low if low == high else size


def is_nonnegative(size: Size) -> bool:
    """Whether it is certain not to be negative."""
    return bool(range_of(size).low >= 0)


def larger(left: Size, right: Size) -> Size:
    left, right = sorted((left, right), key=formula_length)  # Of equals, the shorter is kept.
    low, high = range_of(left - right)
    return left if low >= 0 else right if high <= 0 else _atom("max", left, right)


def smaller(left: Size, right: Size) -> Size:
    left, right = sorted((left, right), key=formula_length)
    low, high = range_of(left - right)
    return left if high <= 0 else right if low >= 0 else _atom("min", left, right)


def floor_quotient(a: Size, b: Size) -> Size | None:
    """None if `b` may be negative. ncnn's shape expressions round towards zero, so `a` is not."""
    if not is_nonnegative(b) or b == 0:
        return None
    if is_fixed(a, b) or is_nonnegative(a):
        return a // b
    return larger(a, 0) // b - (larger(0 - a, 0) + (b - 1)) // b


def ceil_quotient(a: Size, b: Size) -> Size | None:
    return floor_quotient(a + (b - 1), b)


def trunc_quotient(a: Size, b: Size) -> Size | None:
    if not is_nonnegative(b) or b == 0:
        return None
    return larger(a, 0) // b - larger(0 - a, 0) // b


def remainder(a: Size, b: Size) -> Size | None:
    quotient = floor_quotient(a, b)
    return None if quotient is None else a - quotient * b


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
