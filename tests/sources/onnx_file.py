"""A plugin: an ONNX file as the source, and an importer for Gemm, Relu and Add."""

import hashlib
from pathlib import Path

import onnx
import onnxruntime

from modelpress.api import (
    AbstractModel,
    Builder,
    Graph,
    ModelOptions,
    ModelSource,
    ModuleCall,
    Stage,
    TensorSpec,
    TensorType,
    hookimpl,
)

OPS = {
    "Gemm": ("linear", ("input", "weight", "bias")),
    "Relu": ("relu", ("input",)),
    "Add": ("add", ("input", "other")),
}


class OnnxOptions(ModelOptions):
    # Not a RecipePath, whose content the host would hash by itself.
    path: str


class OnnxFile(AbstractModel):
    kind = "an ONNX file"

    def __init__(self, path):
        self.path, self.session = path, onnxruntime.InferenceSession(path)
        self.inputs = [TensorSpec(name=x.name, shape=x.shape) for x in self.session.get_inputs()]

    def run(self, inputs):
        names = [x.name for x in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, inputs, strict=True)))

    def weights_digest(self):
        return hashlib.sha256(self.path.read_bytes()).hexdigest()

    def set_threads(self, count):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = count
        self.session = onnxruntime.InferenceSession(self.path, options)


def load(options):
    return OnnxFile(Path(options.path))


def run(model, options, context):
    source, graph = onnx.load(OnnxFile.require(model).path).graph, Graph()
    graph.dims = dict(model.dims)
    values = {
        tensor.name: graph.constant(onnx.numpy_helper.to_array(tensor), parameter=tensor.name)
        for tensor in source.initializer
    }
    for input, spec in zip(source.input, model.inputs, strict=True):
        values[input.name] = graph.add_input(spec.name, TensorType(spec.dtype, spec.shape))
    for node in source.node:
        op, names = OPS[node.op_type]
        args = {name: values[input] for name, input in zip(names, node.input, strict=True)}
        builder = Builder(graph, scope=[ModuleCall(node.name, node.op_type, 0)])
        values[node.output[0]] = builder.op(op, **args)
    graph.output_names = [output.name for output in source.output]
    graph.outputs = [values[name] for name in graph.output_names]
    return graph


@hookimpl
def modelpress_model_sources():
    return [ModelSource(name="onnx-file", load="onnx_file:load", options=OnnxOptions)]


@hookimpl
def modelpress_stages():
    return [Stage(name="toy-import", takes="model", gives="graph", run="onnx_file:run")]
