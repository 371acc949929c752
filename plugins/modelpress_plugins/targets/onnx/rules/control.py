"""Branches, loops, and the sequences that loops fill."""

from modelpress.api import Node, TensorType
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor, element_type


def branch(onnx: Emitter, node: Node) -> list[Tensor]:
    if not node.outputs:
        return []
    then, otherwise = (onnx.subgraph(block, []) for block in node.blocks)
    return onnx.If(
        node["condition"], then_branch=then, else_branch=otherwise, outputs=len(node.outputs)
    )


def loop(onnx: Emitter, node: Node) -> list[Tensor]:
    if not node.outputs:
        return []
    (block,) = node.blocks
    index, *carried = block.inputs
    running = block.graph.new_value("running", TensorType("bool", ()))
    body = onnx.subgraph(block, [index, running, *carried])
    return onnx.Loop(
        node["count"], node["condition"], *node["carried"], body=body, outputs=len(carried)
    )


def sequence(onnx: Emitter, node: Node) -> Tensor:
    if node["tensors"]:
        return onnx.SequenceConstruct(*node["tensors"])
    return onnx.SequenceEmpty(dtype=int(element_type(node["dtype"])))


RULES: dict[str, Rule] = {
    "if": branch,
    "loop": loop,
    "sequence": sequence,
    "sequence_append": lambda onnx, node: onnx.SequenceInsert(node["input"], node["tensor"]),
    "sequence_get": lambda onnx, node: onnx.SequenceAt(node["input"], node["index"]),
    "sequence_length": lambda onnx, node: onnx.SequenceLength(node["input"]),
    "sequence_cat": lambda onnx, node: onnx.ConcatFromSequence(
        node["input"], axis=node["dim"], new_axis=int(node["stack"])
    ),
}
