"""The `quantize` stage: ranges on the values, and integers beside the weights."""

import dataclasses
import logging
from collections.abc import Iterator

from modelpress.api import Batch, Context, Graph, InputError, Split, StageError
from modelpress_plugins.quantize import QuantizeOptions
from modelpress_plugins.quantize.calibration import calibrate, covariances_for
from modelpress_plugins.quantize.layers import select_layers
from modelpress_plugins.quantize.rounding import round_compensated, round_nearest
from modelpress_plugins.quantize.simulation import errors_of

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 5
"""One calibration sample in this many takes no part in a refinement, and judges it."""


def run(graph: Graph, options: QuantizeOptions, context: Context) -> Graph:
    if graph.scheme is not None:
        raise InputError(
            "quantize was given a graph that is already quantized. Name a float one with `from`."
        )
    layers = select_layers(graph, options.exclude)
    if not layers:
        raise StageError(
            "there is nothing to quantize: no convolution or linear layer with float32 weights "
            "is left outside `exclude`, branches and loops. Remove the stage."
        )
    graph.scheme = options.scheme
    pair_safe = options.scheme == "affine"  # ncnn widens to 16 bits before it multiplies.

    def batches(split: Split, description: str) -> Iterator[Batch]:
        return context.track(split.batches(), description, split.batch_count())

    fitting, held_out = _hold_out(context.splits["calibration"])
    refine = options.rounding == "compensated" and len(held_out) > 0
    covariances = covariances_for(layers) if refine else {}
    nodes = [node for readers in layers.values() for node in readers]
    calibrate(graph, batches(fitting, "calibrating"), nodes, covariances)
    calibrate(graph, batches(held_out, "calibrating"), nodes, {})
    for weight in layers:
        assert weight.data is not None
        weight.quantized = round_nearest(weight.data, pair_safe)
    if not refine:
        return graph

    nearest = graph.copy()
    for weight, covariance in context.track(covariances.items(), "rounding", len(covariances)):
        assert weight.data is not None and weight.quantized is not None
        weight.quantized = round_compensated(
            weight.data, weight.quantized, covariance.take(), pair_safe
        )
    plain, refined = errors_of(graph, [nearest, graph], batches(held_out, "checking"))
    log.debug("held-out error: %.3g rounding to nearest, %.3g compensated", plain, refined)
    return graph if refined < plain else nearest


def _hold_out(split: Split) -> tuple[Split, Split]:
    indices = list(split.indices)
    held_out = indices[HELD_OUT_SHARE - 1 :: HELD_OUT_SHARE]
    del indices[HELD_OUT_SHARE - 1 :: HELD_OUT_SHARE]
    return dataclasses.replace(split, indices=indices), dataclasses.replace(split, indices=held_out)
