"""Telling layers' errors apart, from the intermediate values of the real runtime.

The graph is run with each value that the runtime exposed put in place of its own. So every layer
starts from the inputs that it really had, and what then differs at its output is its own doing.
"""

import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence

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


def with_exact_constants(simulation: Graph, exact: Iterable[Value]) -> Graph:
    """A copy of the simulation, in which these constants are no longer rounded."""
    graph, originals = simulation.copy(), {value.name: value for value in exact}
    for value in graph.constants():
        if value.name in originals and originals[value.name].type == value.type:
            value.data = originals[value.name].data
    return graph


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
    own = _own_errors(graph, inputs, probed, distance)
    limit = ROUNDING_NOISE if tolerance is None else tolerance
    # An error below the limit can grow beyond it downstream; it still towers over the others.
    largest = max(own.values(), default=0.0)
    if largest <= limit:
        limit = max(10 * statistics.median_low(own.values() or [0.0]), largest / 2)
    value = next((value for value, error in own.items() if error > limit), None)
    if value is None:
        return "No single layer stands out: the errors add up over many."
    (first, *others), region_inputs = _fused_region(value, probed)
    arrived = {}

    def compare(seen: Value, array: Array) -> None:
        if seen in region_inputs:
            arrived[seen] = inner_error(distance, probed[seen.name], array)

    execute(graph, inputs, observe=compare)
    fused = f" (run as one with {', '.join(map(repr, others[:4]))})" if others else ""
    return (
        f"The first layer that diverges is '{first}'{fused}: its error is {own[value]:.3g}, "
        f"and that of its inputs {max(arrived.values(), default=0.0):.3g}."
    )


def rank(
    simulation: Graph, exact: Graph, inputs: Sequence[Array], probed: Mapping[str, Array]
) -> dict[str, float]:
    """The relative error that each layer adds by rounding its weights and result, largest first."""
    probed = probed or _simulated_values(simulation, inputs)
    unrounded = with_exact_constants(simulation, exact.constants())
    errors: dict[str, float] = {}
    for value, error in _own_errors(
        unrounded, inputs, probed, rms_error, static_roundings()
    ).items():
        (layer, *_), _ = _fused_region(value, probed)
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
    skipped: Collection[str] = (),
) -> dict[Value, float]:
    """Each exposed value's error. The `skipped` ops pass their input on as it is."""
    errors: dict[Value, float] = {}
    unrounded: dict[Value, Array] = {}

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


def _fused_region(value: Value, probed: Mapping[str, Array]) -> tuple[list[str], list[Value]]:
    """The layers between `value` and the exposed values before it, and those values.

    The runtime may have run these layers as one. Those with weights come first, as a fused
    activation is rarely the one at fault.
    """
    nodes: list[Node] = []
    inputs: list[Value] = []
    pending, roundings = [value], static_roundings()
    while pending:
        node = pending.pop(0).producer
        if node is not None and node not in nodes:
            nodes.append(node)
            for read in node.inputs:
                (inputs if read.name in probed else pending).append(read)
    nodes.sort(key=lambda node: ("weight" not in node.args, node.op in roundings))
    return list(dict.fromkeys(node.layer for node in nodes)), inputs
