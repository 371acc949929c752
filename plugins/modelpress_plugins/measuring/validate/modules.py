"""Finding where a graph departs from its source, from what the source's modules return."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from modelpress.api import Array, Graph, Model, Value, execute, torch_internals
from modelpress_plugins.measuring.validate.distances import inner_error, max_error

SKETCH = 4096
"""Only this many evenly spaced elements of each tensor are kept."""


def locate_in_source(graph: Graph, model: Model, inputs: Sequence[Array], tolerance: float) -> str:
    """Name the first layer, on the way to a wrong output, whose result the source never had.

    A graph's value may answer to any module of the source: a convolution with a batch norm folded
    into it gives the batch norm's result.
    """
    if isinstance(model.module, torch.jit.ScriptModule | torch.fx.GraphModule):
        return "A saved or scripted source shows no intermediate values, so the layer is unknown."
    seen = _tensors_of_source(model, inputs)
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


def _tensors_of_source(model: Model, inputs: Sequence[Array]) -> dict[Any, list[Array]]:
    seen: dict[Any, list[Array]] = defaultdict(list)

    def keep(_: Any, *passed: Any) -> None:
        for tensor in torch_internals.tree_leaves(passed[-1]):
            if isinstance(tensor, torch.Tensor):
                seen[tuple(tensor.shape)].append(_sketch(tensor.detach().double().numpy()))

    eager = [m for m in model.module.modules() if not isinstance(m, torch.jit.ScriptModule)]
    handles = [module.register_forward_pre_hook(keep) for module in eager]
    handles += [module.register_forward_hook(keep) for module in eager]
    try:
        model.run(inputs)
    finally:
        for handle in handles:
            handle.remove()
    return seen


def _sketch(array: Array) -> Array:
    # An odd step, so that it does not keep to one column of an even-sized map.
    return array.ravel()[:: array.size // SKETCH | 1].copy()
