"""Looking into a build: its file's operators, and the values that they compute."""

from types import SimpleNamespace

from ai_edge_litert import schema_py_generated as schema

from modelpress.api import load_graph
from modelpress.builds.build import ServedBuild
from modelpress_plugins.measuring.validate.distances import rms_error
from modelpress_plugins.measuring.validate.layers import _own_errors

CODES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
INT8, INT32, FLOAT32 = schema.TensorType.INT8, schema.TensorType.INT32, schema.TensorType.FLOAT32


def model_in(built):
    return schema.ModelT.InitFromPackedBuf((built.folder / "model.tflite").read_bytes())


def operators_in(built):
    model = model_in(built)
    (graph,) = model.subgraphs
    for tensor in graph.tensors:
        tensor.data = model.buffers[tensor.buffer].data
    return [
        SimpleNamespace(
            code=CODES[model.operatorCodes[operator.opcodeIndex].builtinCode],
            version=model.operatorCodes[operator.opcodeIndex].version,
            inputs=[graph.tensors[index] for index in operator.inputs],
            output=graph.tensors[operator.outputs[0]],
        )
        for operator in graph.operators
    ]


def codes_in(built):
    return [operator.code for operator in operators_in(built)]


def size_of(built):
    return (built.folder / "model.tflite").stat().st_size


def probed_errors(built, case):
    """Each probed value's own distance from the simulation, which goes on from the probed ones."""
    inputs = case.trials()[0]
    probed = ServedBuild(built.folder, 1).probe(inputs)
    return list(
        _own_errors(load_graph(built.simulation_folder), inputs, probed, rms_error).values()
    )
