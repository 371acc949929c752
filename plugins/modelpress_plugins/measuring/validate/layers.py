"""Telling layers' errors apart, from the intermediate values of the real runtime.

The graph is run with each value that the runtime exposed put in place of its own. So every layer
starts from the inputs that it really had, and what then differs at its output is its own doing.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from modelpress.api import Array, Graph, Node, Value, execute, ops_tagged
from modelpress_plugins.measuring.validate.distances import (
    Distance,
    inner_error,
    max_error,
    rms_error,
)

ROUNDING_NOISE = 0.02
"""Kernels that round a tie the other way, or keep a sum in float, stay well below this."""


def static_roundings() -> frozenset[str]:
    """The ops that round to a fixed grid, and not to one that they find from the whole tensor."""
    return ops_tagged("rounding") & ops_tagged("elementwise")


@dataclass(frozen=True)
class FusedRegion:
    """The nodes between exposed values, which the runtime may have run as one."""

    nodes: list[Node]
    inputs: list[Value]

    @property
    def layers(self) -> list[str]:
        """Those with weights first: a fused activation is rarely the one at fault."""
        roundings = static_roundings()
        nodes = sorted(self.nodes, key=lambda n: ("weight" not in n.args, n.op in roundings))
        return list(dict.fromkeys(node.layer for node in nodes))


def locate(
    graph: Graph,
    inputs: Sequence[Array],
    probed: Mapping[str, Array],
    tolerance: float | None,
) -> str:
    """Say where a build first departs from `graph`. Without `tolerance`, it is of low precision."""
    if not probed:
        return "Its runtime shows no intermediate values, so the layer is unknown."
    distance = rms_error if tolerance is None else max_error
    own = _own_errors(graph, inputs, probed, distance, skip_rounding=False)
    limit = ROUNDING_NOISE if tolerance is None else tolerance
    # An error below the limit can grow beyond it downstream; it still towers over the others.
    largest = max(own.values(), default=0.0)
    if largest <= limit:
        limit = max(10 * statistics.median_low(own.values() or [0.0]), largest / 2)
    value = next((value for value, error in own.items() if error > limit), None)
    if value is None:
        return "No single layer stands out: the errors add up over many."
    segment, arrived = _segment(value, probed), {}

    def compare(seen: Value, array: Array) -> None:
        if seen in segment.inputs and seen.name in probed:
            arrived[seen] = inner_error(distance, probed[seen.name], array)

    execute(graph, inputs, observe=compare)
    first, *others = segment.layers
    fused = f" (run as one with {', '.join(map(repr, others[:4]))})" if others else ""
    return (
        f"The first layer that diverges is '{first}'{fused}: its error is {own[value]:.3g}, "
        f"and that of its inputs {max(arrived.values(), default=0.0):.3g}."
    )


def rank(
    simulation: Graph, exact: Graph, inputs: Sequence[Array], probed: Mapping[str, Array]
) -> dict[str, float]:
    """The relative error that each layer adds by rounding its weights and result, largest first."""
    if not probed:
        probed = _simulated_values(simulation, inputs)
    unrounded = simulation.copy()
    weights = {value.name: value for value in exact.constants()}
    for value in unrounded.constants():
        if value.name in weights and weights[value.name].type == value.type:
            value.data = weights[value.name].data
    errors: dict[str, float] = {}
    for value, error in _own_errors(unrounded, inputs, probed, rms_error, True).items():
        layer = _segment(value, probed).layers[0]
        errors[layer] = max(errors.get(layer, 0.0), error)
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def _simulated_values(simulation: Graph, inputs: Sequence[Array]) -> dict[str, Array]:
    values, roundings = {}, static_roundings()

    def keep(value: Value, array: Array) -> None:
        if value.producer and (value.producer.op in roundings or value in simulation.outputs):
            values[value.name] = array

    execute(simulation, inputs, observe=keep)
    return values


def _own_errors(
    graph: Graph,
    inputs: Sequence[Array],
    probed: Mapping[str, Array],
    distance: Distance,
    skip_rounding: bool,
) -> dict[Value, float]:
    errors: dict[Value, float] = {}
    unrounded: dict[Value, Array] = {}
    skipped = static_roundings() if skip_rounding else ()

    def substitute(value: Value, array: Array) -> Array:
        node = value.producer
        if node is not None and node.op in skipped:
            array = unrounded.get(node["input"], array)
        if node is not None and node.block is graph and value.name in probed:
            actual = probed[value.name]
            errors[value] = inner_error(distance, actual, array)
            array = actual.astype(array.dtype) if actual.shape == array.shape else array
        if any(user.op in skipped for user in value.users):
            unrounded[value] = array
        return array

    execute(graph, inputs, observe=substitute)
    return errors


def _segment(value: Value, probed: Mapping[str, Array]) -> FusedRegion:
    segment, pending = FusedRegion([], []), [value]
    while pending:
        node = pending.pop(0).producer
        if node is not None and node not in segment.nodes:
            segment.nodes.append(node)
            for read in node.inputs:
                (segment.inputs if read.name in probed else pending).append(read)
    return segment
