"""Splitting each layer into a prepack, which reads only constants, and a run."""

from typing import Any

from modelpress.api import Builder, Graph, Node, TensorType
from modelpress_plugins.targets.mkldnn.dialect import PREPACK, RUN
from modelpress_plugins.targets.mkldnn.passes.bf16 import bf16_bits
from modelpress_plugins.targets.mkldnn.passes.chains import site_of
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes
from modelpress_plugins.targets.mkldnn.stored_weights import StoredForms


def insert_prepacks(graph: Graph, precision: str, sizes: Sizes, stored: StoredForms) -> bool:
    sites = {node: site for node in graph.walk() if (site := site_of(node, precision))}
    for node, site in sites.items():
        source, output = node["input"], node.output
        args: dict[str, Any] = {name: item for name, item in node.args.items() if name != "input"}
        if site.precision == "int8":
            quantizer, weight = source.producer, node["weight"]
            args |= {
                "weight": stored(weight, weight.quantized.integers),
                "weight_scale": stored(weight, weight.quantized.scale, "_scale"),
                "input_scale": quantizer["scale"],
                "input_zero_point": quantizer["zero_point"],
            }
        elif site.precision == "bf16":
            present = [name for name in ("weight", "bias") if node[name] is not None]
            args |= {name: stored(node[name], bf16_bits(node[name].data)) for name in present}
        args |= {
            "precision": site.precision,
            "input_size": _input_size(node, sizes),
            "dynamic": not source.type.is_static,
            "algorithm": None,
        }
        builder = Builder.at(node)
        packed = builder.node(PREPACK, args, [TensorType("uint8", (None,))]).output
        run_args = {"input": source, "packed": packed, "layer_output": output.name}
        builder.block.insert(Node(RUN, run_args, [output], scope=node.scope), node)
        node.remove()
    return bool(sites)


def _input_size(layer: Node, sizes: Sizes) -> list[int]:
    """A size that the data decides is only a guess, which must at least suit the layer."""
    source, weight = layer["input"], sizes(layer["weight"])
    size = list(sizes(source))
    if None not in source.shape:
        return size
    if layer.op == "linear":
        return [*size[:-1], weight[1]]
    size[1] = weight[0] if layer["transposed"] else weight[1] * layer["groups"]
    windows = zip(weight[2:], layer["stride"], layer["padding"], layer["dilation"], strict=True)
    for axis, (kernel, stride, padding, dilation) in enumerate(windows, start=2):
        reach = (kernel - 1) * dilation + 1 - 2 * padding
        least = 1 - (reach - 1) // stride if layer["transposed"] else reach
        if source.shape[axis] is None:
            size[axis] = max(size[axis], least)
    return size


def name_weights(graph: Graph) -> bool:
    """Store each weight under its parameter's name, which the forms before it have given up."""
    constants = graph.constants()
    made = [value for node in graph.walk() for value in node.outputs]
    taken = {value.name for value in [*graph.inputs, *constants, *made]}
    for value in constants:
        if value.parameter is not None and value.parameter not in taken:
            value.name = value.parameter
            taken.add(value.name)
    return True
