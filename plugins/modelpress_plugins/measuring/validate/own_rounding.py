"""How far right results may lie apart in a model that rounds its own activations.

A sum that differs in its last bit can round to the next step, and later layers spread that.
"""

from collections.abc import Mapping

from modelpress.api import Builder, Graph, execute
from modelpress_plugins.measuring.validate.distances import Outputs, max_error
from modelpress_plugins.measuring.validate.reference_runs import ReferenceRun

_ALLOWANCE = 2.0
"""Two results may each be as far from the unrounded one, on either side of it."""


def rounding_slack(graph: Graph, results: Mapping[ReferenceRun, Outputs]) -> float:
    """What to add to the tolerance: 0, unless the graph has quantizers of the model's own."""
    if not any(node.op == "fake_quantize" for node in graph.walk()):
        return 0.0
    unrounded = graph.copy()
    for node in [node for node in unrounded.walk() if node.op == "fake_quantize"]:
        low, high = (
            (node[end] - node["zero_point"]) * node["scale"] for end in ("quant_min", "quant_max")
        )
        node.output.replace_uses(
            Builder.at(node).op("clamp", input=node["input"], min=low, max=high)
        )
        node.remove()
    errors = [
        max_error(got, want)
        for trial, outputs in results.items()
        for got, want in zip(execute(unrounded, trial.inputs), outputs, strict=True)
        if trial.typical and want.dtype.kind == "f"
    ]
    return _ALLOWANCE * max((error for error in errors if error < 1), default=0.0)
