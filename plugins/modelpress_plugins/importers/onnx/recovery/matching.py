"""Reading formulas out of a graph, however their terms are grouped."""

import math

from modelpress.api import Node, Value


def made_by(value: Value, *ops: str) -> Node | None:
    node = value.producer
    return node if node is not None and node.op in ops else None


def only_made_by(value: Value, *ops: str) -> Node | None:
    """The same, if the value has just one reader, so that the node goes when that does."""
    return made_by(value, *ops) if len(set(value.users)) == 1 else None


def number_in(value: Value, rank: int) -> float | None:
    """The number that a float constant holds, if it cannot widen a tensor of that rank."""
    data = value.data
    is_number = data is not None and data.size == 1 and data.dtype.kind == "f" and data.ndim <= rank
    return data.item() if data is not None and is_number else None


def is_near(number: float | None, wanted: float, dtype: str = "float32") -> bool:
    """Models write such constants with five digits or more."""
    tolerance = 1e-3 if dtype == "float16" else 2e-5 if dtype == "float32" else 1e-12
    return number is not None and math.isclose(number, wanted, rel_tol=tolerance)


def operand_of(node: Node | None, op: str, number: float) -> Value | None:
    """x, if the node computes `op(x, number)`."""
    if node is None or node.op != op:
        return None
    found = number_in(node["other"], node["input"].rank)
    return node["input"] if is_near(found, number, node.output.dtype) else None


def unscaled(value: Value) -> tuple[float, Value]:
    """The value as a number times another value."""
    if (node := only_made_by(value, "mul", "div")) is None:
        return 1.0, value
    if not (number := number_in(node["other"], node["input"].rank)):
        return 1.0, value
    factor, rest = unscaled(node["input"])
    return factor * number if node.op == "mul" else factor / number, rest


def factors_of(node: Node) -> tuple[float, list[Value]]:
    """A product, quotient or cube as a number and the values that it multiplies."""
    number = number_in(node["other"], node["input"].rank)
    if node.op == "pow":
        return (1.0, [node["input"]] * int(number)) if number in (2, 3) else (1.0, [node.output])
    if node.op == "div" and not number:
        return 1.0, [node.output]
    factor = number if node.op == "mul" and number else 1 / (number or 1)
    values: list[Value] = []
    for operand in node.inputs[: 1 if number else 2]:
        inner, more = product_in(operand)
        factor, values = factor * inner, values + more
    return factor, values


def product_in(value: Value) -> tuple[float, list[Value]]:
    node = only_made_by(value, "mul", "div", "pow")
    return factors_of(node) if node else (1.0, [value])
