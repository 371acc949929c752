"""The `scaffolded` stage."""

import numpy as np

from modelpress.api import Context, Graph

from . import SMALLEST_NORMAL, StageOptions


def run(graph: Graph, options: StageOptions, context: Context) -> Graph:
    flushed = 0
    for node in graph.walk():
        weight = node.args.get("weight") if node.op in ("convolution", "linear") else None
        # Integer weights were made from the float ones, and the two must stay in step.
        if weight is None or weight.data is None or weight.quantized is not None:
            continue
        tiny = (weight.data != 0) & (np.abs(weight.data) < options.threshold)
        # Copies of a graph share their arrays: assign a new one, and never write to the old.
        weight.data = np.where(tiny, 0, weight.data)
        flushed += int(tiny.sum())
    if flushed and options.threshold > SMALLEST_NORMAL:
        graph.lossy = True  # `validate` then holds builds to this graph, and not to the source.
    context.facts["flushed_weights"] = flushed
    return graph
