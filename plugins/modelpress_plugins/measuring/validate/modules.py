"""Finding where a graph departs from its source, from what the source's layers return."""

from collections import defaultdict
from collections.abc import Sequence

from modelpress.api import AbstractModel, Array, Graph, Value, execute
from modelpress_plugins.measuring.validate.distances import inner_error, max_error

SKETCH = 4096
"""Only this many evenly spaced elements of each tensor are kept."""


def locate_in_source(
    graph: Graph, model: AbstractModel, inputs: Sequence[Array], tolerance: float
) -> str:
    """Name the first layer, on the way to a wrong output, whose result the source never had.

    A graph's value may answer to any layer of the source: a convolution with a batch norm folded
    into it gives the batch norm's result.
    """
    seen: dict[tuple[int, ...], list[Array]] = defaultdict(list)
    if not model.observe_layers(inputs, lambda array: seen[array.shape].append(_sketch(array))):
        return "The source shows no intermediate values, so the layer is unknown."
    errors: dict[Value, float] = {}

    def compare(value: Value, array: Array) -> None:
        sketch = _sketch(array)
        distances = [inner_error(max_error, sketch, other) for other in seen[array.shape]]
        errors[value] = min(distances, default=float("inf"))

    execute(graph, inputs, observe=compare)
    suspects: set[Value] = set()
    pending, arrived = list(graph.outputs), [0.0]
    while pending:
        value = pending.pop()
        if errors.get(value, 0.0) <= tolerance:
            arrived.append(errors.get(value, 0.0))
        elif value not in suspects and value.producer is not None:
            suspects.add(value)
            pending += value.producer.inputs
    for node in graph.nodes:
        for value in suspects.intersection(node.outputs):
            leaves_module = any(user.scope[: len(node.scope)] != node.scope for user in value.users)
            if (node.scope and leaves_module) or value in graph.outputs:
                return (
                    f"The first layer that diverges is '{node.layer}': its error is "
                    f"{errors[value]:.3g}, and that of its inputs {max(arrived):.3g}."
                )
    return "Every layer matches one of the source's, so the source chose another for this input."


def _sketch(array: Array) -> Array:
    # An odd step, so that it does not keep to one column of an even-sized map.
    return array.ravel()[:: array.size // SKETCH | 1].copy()
