"""Recognizing a rotary embedding: x * cos + cat(-second half of x, first half) * sin."""

from typing import NamedTuple

from modelpress.api import Op, Value, ops_tagged

_PATTERN = Op(
    "add",
    input=Op("mul", other=Op("slice")),
    other=Op("mul", input=Op("cat"), other=Op("slice")),
)


class Rotation(NamedTuple):
    input: Value
    cos: Value
    """For the whole sequence: [..., positions, size], with two equal halves."""
    sin: Value


def rotation_of(value: Value, start: Value) -> Rotation | None:
    """`start` is the position of the first new token."""
    nodes = _PATTERN.match(value.producer) if value.producer else None
    if nodes is None:
        return None
    _, straight, cos, _, turned, sin = nodes
    x, size = straight["input"], value.shape[3]
    for rows in (cos, sin):
        whole = rows["input"]
        is_cut = rows["start"] is start and rows["dim"] == 2 and whole.shape[:2] == (1, 1)
        if not (is_cut and whole.shape[3:] == (size,) and _has_equal_halves(whole)):
            return None
    if turned["dim"] != 3 or len(turned["tensors"]) != 2 or not isinstance(size, int):
        return None
    negated, first = turned["tensors"]
    if negated.producer is None or negated.producer.op != "neg":
        return None
    halves = ((first, 0), (negated.producer["input"], size // 2))
    if not all(_is_half(half, x, begin) for half, begin in halves):
        return None
    return Rotation(x, *(_before_unsqueezing(rows["input"]) for rows in (cos, sin)))


def _before_unsqueezing(value: Value) -> Value:
    """Each layer adds the heads' axis anew to what all share."""
    while value.producer and value.producer.op == "unsqueeze":
        value = value.producer["input"]
    return value


def _is_half(half: Value, whole: Value, start: int) -> bool:
    node = half.producer
    if node is None or node.op != "slice" or node["input"] is not whole:
        return False
    is_placed = (node["dim"], node["start"], node["step"]) == (3, start, 1)
    return is_placed and isinstance(half.shape[3], int) and 2 * half.shape[3] == whole.shape[3]


def _has_equal_halves(value: Value) -> bool:
    while (node := value.producer) and node.op in {"unsqueeze", *ops_tagged("elementwise")}:
        tensors = [x for x in node.inputs if x.data is None or x.data.size > 1]
        if len(tensors) != 1 or tensors[0].shape[-1:] != value.shape[-1:]:
            return False
        value = tensors[0]
    if node is None or node.op != "cat" or node["dim"] != value.rank - 1:
        return False
    return len(node["tensors"]) == 2 and node["tensors"][0] is node["tensors"][1]
