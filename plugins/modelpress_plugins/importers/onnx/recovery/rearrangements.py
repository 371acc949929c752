"""Merging rearrangements. `simplify` does so only within a layer, and here each is its own."""

from modelpress.api import Builder, Graph, Node, Op, TensorType, Value, remove_dead_code, rewrite


@rewrite(pattern=Op("reshape", input=Op("permute", input=Op("reshape"))))
def transpose_between_reshapes(
    builder: Builder, back: Node, turn: Node, flat: Node
) -> Value | None:
    """One exporter joins the leading axes before it transposes the last two."""
    x = flat["input"]
    if turn["dims"] != [0, 2, 1] or None in x.shape or flat.output.shape[1:] != x.shape[-2:]:
        return None
    if back.output.shape != (*x.shape[:-2], x.shape[-1], x.shape[-2]):
        return None
    return builder.op("permute", input=x, dims=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


@rewrite(pattern=Op("permute", input=Op("permute")))
def merge_permutes(builder: Builder, outer: Node, inner: Node) -> Value:
    dims = [inner["dims"][dim] for dim in outer["dims"]]
    x = inner["input"]
    return x if dims == sorted(dims) else builder.op("permute", input=x, dims=dims)


@rewrite(pattern=Op("reshape", input=Op(("reshape", "squeeze", "unsqueeze"))))
def merge_reshapes(builder: Builder, outer: Node, inner: Node) -> Value:
    merged = builder.op("reshape", input=inner["input"], shape=outer["shape"])
    sizes = zip(outer.output.shape, merged.shape, strict=True)
    merged.type = TensorType(merged.dtype, tuple(new if old is None else old for old, new in sizes))
    return merged


def split_from_slices(graph: Graph) -> bool:
    """Slices that tile an axis, and are all that reads the tensor, are one split."""
    changed = False
    for node in graph.walk():
        if node.op != "slice" or not isinstance(total := node["input"].shape[node["dim"]], int):
            continue
        x, dim = node["input"], node["dim"]
        parts = [user for user in x.users if user.op != "size"]
        if len(parts) < 2 or not all(_is_plain_slice(part, node) for part in parts):
            continue
        parts.sort(key=lambda part: part["start"])
        ends = [total if part["end"] is None else part["end"] for part in parts]
        if [0, *ends] != [*(part["start"] for part in parts), total]:
            continue
        sizes = [end - part["start"] for part, end in zip(parts, ends, strict=True)]
        pieces = Builder.at(node).ops("split", input=x, sizes=sizes, dim=dim)
        for part, piece in zip(parts, pieces, strict=True):
            part.output.replace_uses(piece)
            part.remove()
        changed = True
    return remove_dead_code(graph) or changed


def _is_plain_slice(node: Node, first: Node) -> bool:
    if node.op != "slice" or node.block is not first.block or len(node.inputs) > 1:
        return False
    return (node["dim"], node["step"]) == (first["dim"], 1)
