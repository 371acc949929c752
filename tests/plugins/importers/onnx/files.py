"""Small ONNX files, and comparing their graphs with ONNX Runtime."""

import numpy as np
import onnx

from modelpress.api import ModelSource, execute
from modelpress.host.registry import registry
from modelpress.sources.opening import open_model
from modelpress.testing import import_graph


def parsed(text, opset=18, **weights):
    """`text` is a graph, and perhaps functions. A weight is an array, or a shape to fill."""
    opsets = f'"": {opset}, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> model {text}")
    random = np.random.default_rng(0)
    for name, given in weights.items():
        array = random.normal(0, 0.5, given).astype("float32") if type(given) is tuple else given
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def opened(path, **options):
    declared = registry().find(ModelSource, "file").options
    return open_model("file", declared.model_validate({"path": path, **options}))


def source_of(folder, proto, **options):
    onnx.save(proto, folder / "model.onnx")
    return opened(folder / "model.onnx", **options)


def assert_same(actual, expected, tolerance=1e-5):
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for got, want in zip(actual, expected, strict=True):
        largest = np.abs(want.astype(float)).max(initial=1e-3)
        np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=tolerance * largest)


def checked_graph(model, tolerance=1e-5, **options):
    """The simplified graph, once it has given ONNX Runtime's results at three sets of sizes."""
    graph = import_graph(model, "onnx-import", **options)
    for seed, backend in enumerate(("numpy", "torch", "torch")):
        inputs = model.random_inputs(seed, {dim: size + seed for dim, size in model.dims.items()})
        assert_same(execute(graph, inputs, backend=backend), model.run(inputs), tolerance)
    return graph
