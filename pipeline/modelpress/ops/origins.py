"""Which ops computed an output, behind those that only rearrange it."""

from collections.abc import Collection

from modelpress.ir.graph import Value, values_in
from modelpress.ops.registry import ops_tagged

_DATA = ("input", "self", "other", "tensors", "src")


def origins(value: Value, through: Collection[str] = ()) -> list[Value]:
    """The values whose elements this one holds. The ops in `through` are looked behind as well."""
    transparent = {*ops_tagged("rearrangement"), "to", *through}
    found, pending, seen = [], [value], set()
    while pending:
        value = pending.pop(0)
        if value in seen:
            continue
        seen.add(value)
        node = value.producer
        if node is not None and node.op in transparent:
            pending += values_in([node.args.get(name) for name in _DATA])
        else:
            found.append(value)
    return found
