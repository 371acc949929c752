"""Tensors without elements, which ONNX allows everywhere and runtimes do not."""

import numpy as np

from modelpress.api import Graph, Node, remove_dead_code


def fold_empty_tensors(graph: Graph) -> bool:
    """An empty result is a constant, and so is a product that sums over nothing."""
    changed = False
    for node in graph.walk():
        for value in node.outputs:
            is_tensor = value.type.is_static and not value.type.sequence
            if is_tensor and (0 in value.shape or _sums_nothing(node)):
                zeros = np.zeros(graph.captured_shape(value.shape), value.dtype)
                value.replace_uses(graph.constant(zeros, value.name))
                changed = True
    return remove_dead_code(graph) or changed


def _sums_nothing(node: Node) -> bool:
    is_product = node.op == "matmul" or (node.op == "linear" and node["bias"] is None)
    return is_product and node["input"].shape[-1] == 0
