"""Splitting each layer into a prepack, which reads only constants, and a run."""

from collections.abc import Callable
from typing import Any

from modelpress.api import Array, Builder, Graph, Node, TensorType, Value
from modelpress_plugins.targets.mkldnn.dialect import PREPACK, RUN
from modelpress_plugins.targets.mkldnn.passes.bf16 import bf16_bits
from modelpress_plugins.targets.mkldnn.passes.chains import site_of
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes


def insert_prepacks(graph: Graph, precision: str, sizes: Sizes) -> bool:
    sites = {node: site for node in graph.walk() if (site := site_of(node, precision))}
    stored = _Stored(graph)
    for node, site in sites.items():
        source, output = node["input"], node.output
        args: dict[str, Any] = {name: item for name, item in node.args.items() if name != "input"}
        if site.precision == "int8":
            quantizer, quantized = source.producer, node["weight"].quantized
            args |= {
                "weight": stored.twin(node["weight"], "", lambda _, q=quantized: q.integers),
                "weight_scale": stored.twin(
                    node["weight"], "_scale", lambda _, q=quantized: q.scale
                ),
                "input_scale": quantizer["scale"],
                "input_zero_point": quantizer["zero_point"],
            }
        elif site.precision == "bf16":
            present = [name for name in ("weight", "bias") if node[name] is not None]
            args |= {name: stored.twin(node[name], "", bf16_bits) for name in present}
        args |= {
            "precision": site.precision,
            "input_size": list(sizes(source)),
            "dynamic": not source.type.is_static,
            "algorithm": None,
        }
        builder = Builder.at(node)
        packed = builder.node(PREPACK, args, [TensorType("uint8", (None,))]).output
        run_args = {"input": source, "packed": packed, "layer_output": output.name}
        builder.block.insert(Node(RUN, run_args, [output], scope=node.scope), node)
        node.remove()
    return bool(sites)


class _Stored:
    """Weights in the form in which the build stores them, once each however many layers share."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._twins: dict[tuple[Value, str], Value] = {}

    def twin(self, value: Value, suffix: str, convert: Callable[..., Array]) -> Value:
        if (value, suffix) not in self._twins:
            name, parameter = value.name + suffix, value.parameter and value.parameter + suffix
            self._twins[value, suffix] = self._graph.constant(convert(value.data), name, parameter)
        return self._twins[value, suffix]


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
