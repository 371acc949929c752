"""Chains of reshapes or permutes become one, and a reshape has one spelling."""

from modelpress.api import Builder, Declined, Node, Op, TensorType, Value, rewrite

DIFFERENT_MODULES = Declined(
    "they lie in different modules, whose inputs and outputs must stay as they are"
)


@rewrite(pattern=Op("permute", input=Op("permute")))
def merge_permutes(builder: Builder, outer: Node, inner: Node) -> Value | Declined:
    if outer.scope != inner.scope:
        return DIFFERENT_MODULES
    dims = [inner["dims"][dim] for dim in outer["dims"]]
    return builder.op("permute", input=inner["input"], dims=dims)


@rewrite(pattern=Op("reshape", input=Op(("reshape", "squeeze", "unsqueeze"))))
def merge_reshapes(builder: Builder, outer: Node, inner: Node) -> Value | Declined:
    """None of them moves an element, so only the last shape counts."""
    if outer.scope != inner.scope:
        return DIFFERENT_MODULES
    merged = builder.op("reshape", input=inner["input"], shape=outer["shape"])
    sizes = zip(outer.output.shape, merged.shape, strict=True)
    merged.type = TensorType(merged.dtype, tuple(new if old is None else old for old, new in sizes))
    return merged


@rewrite(pattern=Op("reshape"))
def write_out_sizes(builder: Builder, node: Node) -> Node | None:
    """Write out each fixed size, and -1 for a lone dynamic one, which then needs no `size` node."""
    sizes = node.output.shape
    lone = sum(not isinstance(size, int) for size in sizes) == 1 and 0 not in sizes
    shape = [
        size if isinstance(size, int) else -1 if lone else given
        for size, given in zip(sizes, node["shape"], strict=True)
    ]
    if shape == node["shape"]:
        return None
    node.update(shape=shape)
    return node
