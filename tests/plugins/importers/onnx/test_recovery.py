"""A model's ONNX files give the graph that PyTorch's own route gives."""

import functools
import math
import warnings
from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional

from modelpress.testing import import_graph, model_of
from tests.plugins.importers.onnx.files import checked_graph, opened, parsed, source_of


class Encoder(nn.Module):
    def __init__(self, fused=True):
        super().__init__()
        self.fused, self.tokens, self.norm = fused, nn.Embedding(9, 8), nn.LayerNorm(8)
        self.query, self.key, self.value, self.out = (nn.Linear(8, 8) for _ in range(4))
        nn.init.normal_(self.norm.weight), nn.init.normal_(self.norm.bias)

    def forward(self, ids):
        x, (batch, length) = self.norm(self.tokens(ids)), ids.shape
        parts = (layer(x) for layer in (self.query, self.key, self.value))
        q, k, v = (part.view(batch, length, 2, 4).transpose(1, 2) for part in parts)
        mask = ids[:, None, None].float() * -3
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v, mask)
        else:
            mixed = (q @ k.transpose(2, 3) / math.sqrt(4) + mask).softmax(-1) @ v
        x = functional.gelu(mixed.transpose(1, 2).reshape(batch, length, 8))
        return functional.gelu(self.out(x), approximate="tanh")


def convnet():
    norm = nn.GroupNorm(2, 4)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    activations = nn.SiLU(), nn.Hardswish(), nn.Mish(), nn.Hardsigmoid(), nn.ReLU6(), nn.PReLU(4)
    tail = nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    return nn.Sequential(nn.Conv2d(3, 4, 3), norm, *activations, *tail)


MODELS = {
    "encoder": (Encoder, {"shape": ["batch", "length"], "dtype": "int64"}),
    "convnet": (convnet, {"shape": ["batch", 3, 8, 8]}),
}


def ops_of(graph):
    return Counter(node.op for node in graph.walk() if node.op != "size")


@functools.cache
def ops_from_pytorch(name):
    factory, spec = MODELS[name]
    return ops_of(import_graph(model_of(factory().eval(), [spec])))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("dynamo", "opset"),
    [(False, 11), (False, 14), (False, 20), pytest.param(True, 18, marks=pytest.mark.slow)],
)
def test_both_exporters_give_the_ops_of_the_pytorch_route(name, dynamo, opset, tmp_path):
    factory, spec = MODELS[name]
    torch.manual_seed(0)
    module = (Encoder(fused=False) if name == "encoder" and opset < 14 else factory()).eval()
    example = tuple(map(torch.tensor, model_of(module, [spec]).random_inputs()))
    axes = {axis: dim for axis, dim in enumerate(spec["shape"]) if isinstance(dim, str)}
    dynamic = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {"x": axes}}
    options = {"dynamo": dynamo, "opset_version": opset, "input_names": ["x"], **dynamic}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, tmp_path / "model.onnx", verbose=False, **options)
    assert ops_of(checked_graph(opened(tmp_path / "model.onnx"))) == ops_from_pytorch(name)


NORM = """m = ReduceMean <axes = [{first}]> (x)  d = Sub(x, m)  s = Mul(d, d)
          v = ReduceMean <axes = [{second}]> (s)  e = Add(v, half)  r = Sqrt(e)  n = Div(d, r)
          y = Mul(n, {weight})"""
GELU = "a = Mul(x, {root})  e = Erf(a)  p = Add(one, e)  h = Mul(half, x)  y = Mul(p, h)"
ATTENTION = "k = Transpose <perm = [0, 1, 3, 2]> (x)  s = MatMul(x, k)  p = Softmax <axis = {}> (s)"


@pytest.mark.parametrize(
    ("body", "op", "count", "nodes"),
    [
        (NORM.format(first=3, second=3, weight="row"), "layer_norm", 1, 1),
        (NORM.format(first=3, second=3, weight="column"), "layer_norm", 1, 2),
        (NORM.format(first=3, second=2, weight="row"), "layer_norm", 0, 8),
        (NORM.format(first=1, second=1, weight="row"), "layer_norm", 0, 8),
        (GELU.format(root="root"), "gelu", 1, 1),
        (GELU.format(root="near"), "gelu", 0, 5),
        (ATTENTION.format(3) + " y = MatMul(p, x)", "scaled_dot_product_attention", 1, 1),
        (ATTENTION.format(2) + " y = MatMul(p, x)", "scaled_dot_product_attention", 0, 4),
    ],
)
def test_only_the_very_formula_is_recovered(body, op, count, nodes, tmp_path):
    numbers = {"half": 0.5, "one": 1.0, "root": math.sqrt(0.5), "near": 0.707}
    weights = {name: torch.tensor(number).numpy() for name, number in numbers.items()}
    text = f"(float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y) {{ {body} }}"
    graph = checked_graph(source_of(tmp_path, parsed(text, 13, row=(4,), column=(4, 1), **weights)))
    assert (ops_of(graph)[op], len(graph.nodes)) == (count, nodes)
