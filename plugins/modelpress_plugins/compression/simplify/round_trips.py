"""Reading back what was just written, as functionalized in-place ops on views often do."""

from modelpress.api import Builder, Declined, Node, Op, Value, rewrite
from modelpress_plugins.compression.simplify.rearrangements import DIFFERENT_MODULES


@rewrite(pattern=Op("split", input=Op("cat")))
def split_of_cat(builder: Builder, split: Node, cat: Node) -> list[Value] | Declined:
    if split.scope != cat.scope:
        return DIFFERENT_MODULES
    sizes = [part.shape[cat["dim"]] for part in cat["tensors"]]
    if split["dim"] != cat["dim"] or split["sizes"] != sizes:
        return Declined("it cuts at other places")
    return cat["tensors"]


@rewrite(pattern=Op("slice", input=Op("slice_scatter")))
def slice_of_scatter(builder: Builder, read: Node, write: Node) -> Value | Declined:
    if read.scope != write.scope:
        return DIFFERENT_MODULES
    if any(read[bound] != write[bound] for bound in ("dim", "start", "end", "step")):
        return Declined("it reads another part")
    return write["src"]


@rewrite(pattern=Op("slice_scatter", input=Op("slice_scatter")))
def overwritten_scatter(builder: Builder, second: Node, first: Node) -> Value | Declined:
    """`y[a:b] += z` writes twice: through the view, and then the view back to where it is."""
    if second.scope != first.scope:
        return DIFFERENT_MODULES
    if any(second[bound] != first[bound] for bound in ("dim", "start", "end", "step")):
        return Declined("it writes another part")
    return builder.op("slice_scatter", **{**second.args, "input": first["input"]})
