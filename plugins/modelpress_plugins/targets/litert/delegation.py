"""Trying a file in LiteRT, and finding which operators XNNPACK leaves to LiteRT's own kernels."""

from pathlib import Path
from typing import NamedTuple

from modelpress_plugins.targets.litert.runtime import LoadedModel


class Trial(NamedTuple):
    complaint: str | None
    left: list[int]
    """The indices of the operators that XNNPACK did not take."""


def try_opening(path: Path) -> Trial:
    try:
        interpreter = LoadedModel(path.read_bytes(), threads=1).interpreter
    except (RuntimeError, ValueError) as error:
        return Trial(str(error), [])
    # No public method lists nodes. Those that a delegate replaced stay listed, before its own.
    nodes = interpreter._get_ops_details()
    delegates = [node for node in nodes if node["op_name"] == "DELEGATE"]
    operators = nodes[: len(nodes) - len(delegates)]
    makers = {tensor: node for node in operators for tensor in node["outputs"]}
    taken = set()
    for delegate in delegates:
        pending, given = list(delegate["outputs"]), set(delegate["inputs"])
        while pending:
            node = makers.get(pending.pop())
            if node is not None and node["index"] not in taken:
                taken.add(node["index"])
                pending += set(node["inputs"]) - given
    return Trial(None, [node["index"] for node in operators if node["index"] not in taken])
