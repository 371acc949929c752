"""Each node is held to its trait's arguments and types."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from modelpress.api import (
    Block,
    Builder,
    Graph,
    ModuleCall,
    StageError,
    TensorType,
    Trait,
    run_passes,
    save_graph,
)
from modelpress.ops.verify import verify


def floats(*shape):
    return TensorType("float32", shape)


def layer():
    graph = Graph()
    x, weight = graph.add_input("x", floats("n", 3)), graph.constant(np.ones((2, 3), "float32"))
    build = Builder(graph, scope=[ModuleCall("head", "Linear")])
    graph.outputs = [build.op("linear", input=x, weight=weight, bias=None)]
    graph.output_names = ["output"]
    return graph, build, graph.nodes[0]


FAULTS = {
    "it has no argument 'bais', only input, weight, bias": lambda n: n.update(bais=None),
    "'weight' must be a tensor, and is None": lambda n: n.update(weight=None),
    "'bias' must be a tensor, and is 0.5": lambda n: n.update(bias=0.5),
    r"the sizes \[2, 3\] must be equal": lambda n: setattr(n["input"], "type", floats("n", 2)),
    r"its outputs are typed float32\[n, 3\], and it gives float32\[n, 2\]": lambda n: setattr(
        n.output, "type", floats("n", 3)
    ),
    r"its outputs are typed float32\[2\]": lambda n: setattr(n.output, "type", floats(2)),
    "its outputs are typed int64": lambda n: setattr(
        n.output, "type", TensorType("int64", ("n", 2))
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_names_the_pass_the_op_and_the_layer(message):
    graph, _, node = layer()
    verify(graph)

    def careless(graph):
        FAULTS[message](node)
        return True

    with pytest.raises(StageError, match=rf"'careless'.*linear \(layer 'head'\).*: {message}"):
        run_passes(graph, [careless])


@pytest.mark.parametrize(
    ("op", "args", "message"),
    [
        ("gelu", lambda x: {"input": x}, "'approximate' is missing"),
        ("softmax", lambda x: {"input": x, "dim": x}, "'dim' must be a literal"),
        ("reshape", lambda x: {"input": x, "shape": [x, 2]}, "'shape' must be numbers or values"),
        ("cat", lambda x: {"tensors": x, "dim": 0}, "'tensors' must be a list of tensors"),
    ],
)
def test_each_kind_of_argument_is_checked(op, args, message):
    graph, build, node = layer()
    build.node(op, args(node.output), [node.output.type])
    with pytest.raises(StageError, match=message):
        verify(graph)


def test_a_type_may_know_more_or_less_than_the_rule_and_not_otherwise():
    graph, _, node = layer()
    for shape in [(5, 2), (None, None)]:
        node.output.type = floats(*shape)
        verify(graph)
    node.output.type = floats(5, 5)
    with pytest.raises(StageError, match="its outputs are typed"):
        verify(graph)


def test_a_branch_may_hold_what_cannot_run_but_must_give_the_types_of_its_if():
    graph, build, node = layer()
    then, otherwise = Block(graph), Block(graph)
    outside = {"input": node.output, "dim": 1, "index": 7}
    then.outputs = Builder(then).node("select", outside, [floats("n")]).outputs
    otherwise.outputs = [Builder(otherwise).op("select", **outside | {"index": 1})]
    build.node("if", {"condition": graph.constant(False)}, [floats("n")], [then, otherwise])
    verify(graph)
    otherwise.outputs = [node.output]
    with pytest.raises(StageError, match=r"if \(layer 'head'\).*second branch gives float32\[n, 2"):
        verify(graph)


def test_a_plugins_arguments_are_checked_only_if_it_declares_them(install):
    graph, build, node = layer()
    build.node("target::own", {"anything": node.output}, [floats(1)])
    build.node("aten::cosh", {"self": 1.0}, [floats()])
    install(Trait("aten::cosh", torch.cosh))
    verify(graph)
    install(Trait("aten::cosh", torch.cosh, arguments={"self": "tensor"}))
    with pytest.raises(StageError, match=r"aten::cosh .* 'self' must be a tensor"):
        verify(graph)


def test_a_saved_graph_opens_without_torch(tmp_path):
    save_graph(layer()[0], tmp_path)
    code = (
        "import pathlib, sys; from modelpress.api import load_graph;"
        "load_graph(pathlib.Path(sys.argv[1])); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "False\n"
