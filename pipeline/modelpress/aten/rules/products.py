"""Matrix products. One with a weight becomes `linear`, which is what quantizers look for."""

import math
from typing import Any

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.reduction import reduce
from modelpress.aten.rules.shape import cat
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value


@rule("linear")
def linear(g: Emitter, input: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return g.op("linear", input=input, weight=weight, bias=bias)
    product = linear(g, input, weight, None) if weight.rank == 2 else matmul(g, input, weight)
    return product if bias is None else g.add(product, bias)


@rule("matmul", "linalg_matmul", "mm", "bmm", "mv", "dot")
def matmul(g: Emitter, input: Value, other: Value, /) -> Value:
    left = input if input.rank > 1 else g.unsqueeze(input, 0)
    result = g.op("matmul", input=left, other=other if other.rank > 1 else g.unsqueeze(other, 1))
    result = result if input.rank > 1 else g.squeeze(result, -2)
    return result if other.rank > 1 else g.squeeze(result, -1)


@rule("addmm", "baddbmm")
def addmm(g: Emitter, input: Value, left: Value, right: Value, /, beta: Any, alpha: Any) -> Value:
    product = matmul(g, left, right)
    product = product if alpha == 1 else g.mul(product, alpha)
    return product if beta == 0 else g.add(product, input if beta == 1 else g.mul(input, beta))


@rule("_grouped_mm")
def grouped_mm(g: Emitter, input: Value, mat2: Value, offs: Value | None) -> Value:
    """A mixture of experts: the rows from `offs[i - 1]` to `offs[i]` are multiplied by `mat2[i]`.

    Torch leaves the rows after the last offset unset. Here they are zero.
    """
    if offs is None:
        return matmul(g, input, mat2)
    rows, columns = g.size(input, 0), g.size(mat2, -1)
    if (input.rank, mat2.rank) != (2, 3) or not isinstance(groups := mat2.shape[0], int):
        raise NoRule("its groups are not a fixed number of runs of rows")
    bounds = [0, *(g.item(g.select(offs, 0, group)) for group in range(groups))]
    products = [
        matmul(g, g.slice(input, 0, bounds[group], bounds[group + 1]), g.select(mat2, 0, group))
        for group in range(groups)
    ]
    rest = g.full([rows - bounds[-1], columns], 0, input.dtype)
    return g.reshape(cat(g, [*products, rest], 0), [rows, columns])


rule("outer", "ger")(lambda g, input, vec2: g.mul(g.unsqueeze(input, 1), vec2))

Labelled = tuple[Value, str]
"""A tensor, and a letter for each of its axes."""


@rule("einsum")
def einsum(g: Emitter, equation: str, tensors: list[Value], path: Any) -> Value:
    """Contract the operands from left to right, each pair by one batched matmul."""
    terms, output = _parse(equation, [tensor.rank for tensor in tensors])
    operands = list(zip(tensors, terms, strict=True))
    result = operands[0]
    for place, operand in enumerate(operands[1:], start=2):
        result = _contract(g, result, operand, output + "".join(terms[place:]))
    return _arrange(g, _sum_out(g, result, output), output)


def _parse(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Spell out the ellipsis with digits, which no equation uses, and an implicit output."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for term, rank in zip(left.split(","), ranks, strict=True):
        hidden = "9876543210"[10 - (rank - len(term) + 3) :] if "..." in term else ""
        widest = max(widest, hidden, key=len)
        terms.append(term.replace("...", hidden))
    if any(len(set(term)) < len(term) for term in terms):
        raise NoRule("it takes a diagonal")
    once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    return terms, output.replace("...", widest) if arrow else widest + "".join(once)


def _sum_out(g: Emitter, operand: Labelled, needed: str) -> Labelled:
    value, letters = operand
    dims = [dim for dim, letter in enumerate(letters) if letter not in needed]
    kept = "".join(letter for letter in letters if letter in needed)
    return (reduce(g, "sum", value, dims) if dims else value), kept


def _arrange(g: Emitter, operand: Labelled, order: str) -> Value:
    return g.permute(operand[0], [operand[1].index(letter) for letter in order])


def _contract(g: Emitter, left: Labelled, right: Labelled, needed: str) -> Labelled:
    left, right = _sum_out(g, left, needed + right[1]), _sum_out(g, right, needed + left[1])
    batch = "".join(c for c in left[1] if c in right[1] and c in needed)
    summed = "".join(c for c in left[1] if c in right[1] and c not in needed)
    rows = "".join(c for c in left[1] if c not in right[1])
    columns = "".join(c for c in right[1] if c not in left[1])
    sizes = [dict(zip(letters, g.sizes(value), strict=True)) for value, letters in (left, right)]
    if any((sizes[0][c] == 1) != (sizes[1][c] == 1) for c in summed):
        raise NoRule("it broadcasts an axis that it sums over")

    def as_matrices(side: int, first: str, second: str) -> Value:
        value = _arrange(g, (left, right)[side], batch + first + second)
        if len(first) == len(second) == 1:
            return value
        groups = [*batch, first, second]
        return g.reshape(value, [math.prod(sizes[side][c] for c in group) for group in groups])

    product = matmul(g, as_matrices(0, rows, summed), as_matrices(1, summed, columns))
    if not len(rows) == len(columns) == 1:
        shape = [sizes[0][c] for c in rows] + [sizes[1][c] for c in columns]
        product = g.reshape(product, g.sizes(product)[:-2] + shape)
    return product, batch + rows + columns
