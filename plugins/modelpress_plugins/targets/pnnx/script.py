"""`model_pnnx.py`: the operator graph as a PyTorch module that needs nothing but torch."""

import keyword
import re
from collections.abc import Callable, Container, Sequence

import torch

from modelpress.api import torch_internals
from modelpress_plugins.targets.pnnx.allowed_calls import torch_operator
from modelpress_plugins.targets.pnnx.calls import COLLECTIONS, constructor_of, forward_of
from modelpress_plugins.targets.pnnx.operators import ATTRIBUTE, INPUT, OUTPUT, Operator, body_key
from modelpress_plugins.targets.pnnx.python_calls import render

_HEAD = '''\
"""The model of model.pnnx.param. `Model()` takes its weights from model.pnnx.bin."""

import zipfile
from pathlib import Path

import torch
import torch.nn.functional as F
{imports}from torch import nn


def read(archive, name, shape, dtype):
    data = bytearray(archive.read(name))
    tensor = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return tensor.view(shape)


def restore(archive, name, module):
    for key, tensor in module.state_dict().items():
        if key != "num_batches_tracked":
            tensor.copy_(read(archive, f"{{name}}.{{key}}", tensor.shape, tensor.dtype))
    return module
'''
_MODEL = """\
class Model(nn.Module):
    def __init__(self, weights=Path(__file__).with_name("model.pnnx.bin")):
        super().__init__()
        archive = zipfile.ZipFile(weights)
{members}        archive.close()
        self.eval()
"""
_BODY = """\
class {name}(nn.Module):
    def __init__(self, archive):
        super().__init__()
{members}"""

_TUPLES = ("nn.MultiheadAttention", "nn.GRU", "nn.RNN", "torch.split", "torch.topk")
"""Operators that return a tuple, however many outputs are in use."""


def format_script(operators: Sequence[Operator]) -> str:
    classes: dict[str, str] = {}

    def define(owner: Operator) -> str:
        assert owner.body is not None
        name = _identifier(owner.type.rpartition(".")[2], {*classes, "Model", "Path", "F"})
        members, forward = _class_parts(owner.body, define, owner)
        classes[name] = _BODY.format(name=name, members=members) + forward
        return name

    members, forward = _class_parts(operators, define, None)
    parts = [*classes.values(), _MODEL.format(members=members) + forward]
    spaces = sorted(set(re.findall(r"torch\.ops\.(\w+)\.", "".join(parts))) - {"aten"})
    imports = "".join(
        "import torchvision\n"
        if space == "torchvision"
        else f"# Import whatever registers torch.ops.{space} before you call the model.\n"
        for space in spaces
    )
    return "\n\n".join([_HEAD.format(imports=imports), *parts])


def _class_parts(
    operators: Sequence[Operator], define: Callable[[Operator], str], owner: Operator | None
) -> tuple[str, str]:
    """The lines of `__init__` that make the members, and the whole of `forward`."""
    taken = {*dir(torch.nn.Module()), "forward"}
    members, lines, parameters = [], [], ["self"]
    for operator in operators:
        name = _identifier(operator.name, taken)
        taken.add(name)
        if operator.type == INPUT:
            parameters.append(render(operator.outputs[0]))
        elif operator.type == ATTRIBUTE:
            entry = f"{owner.name}.{body_key(operator, 'data')}" if owner else None
            data = operator.tensors["data"]
            tensor = f"{entry or operator.name + '.data'!r}, {data.shape}, torch.{data.dtype.name}"
            members.append(f"self.register_buffer({name!r}, read(archive, {tensor}))")
            lines.append(f"{render(operator.outputs[0])} = self.{name}")
        elif operator.type != OUTPUT:
            member = f"{define(operator)}(archive)" if operator.body else _module(operator, owner)
            if member:
                members.append(f"self.{name} = {member}")
            lines.append(f"{_targets(operator)} = {render(forward_of(operator), f'self.{name}')}")
    results = [render(operator.inputs[0]) for operator in operators if operator.type == OUTPUT]
    lines.append(f"return {', '.join(results)}")
    return _indented(members), f"\n    def forward({', '.join(parameters)}):\n{_indented(lines)}"


def _module(operator: Operator, owner: Operator | None) -> str | None:
    if (constructor := constructor_of(operator)) is None:
        return None
    if not operator.tensors:
        return render(constructor)
    dtype = next(iter(operator.tensors.values())).dtype.name
    cast = "" if dtype == "float32" else f".to(torch.{dtype})"
    name = f"{owner.name}.{body_key(operator, '')}".rstrip(".") if owner else operator.name
    return f"restore(archive, {name!r}, {render(constructor)}{cast})"


def _targets(operator: Operator) -> str:
    names = [render(operand) for operand in operator.outputs]
    if operator.type == "nn.LSTM":
        return "{}, ({}, {})".format(*names, "_", "_")
    if operator.type in _TUPLES and len(names) == 1:
        return f"{names[0]}, *_"
    if "::" in operator.type and operator.type not in COLLECTIONS and len(names) == 1:
        returns = torch_internals.schema_of(torch_operator(operator.type)).returns
        return names[0] + "," * (returns[0].type.kind() == "ListType")
    return ", ".join(names)


def _identifier(name: str, taken: Container[str]) -> str:
    stem = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    stem = stem if stem[:1].isalpha() else f"m_{stem}"
    name, count = stem, 0
    while name in taken or keyword.iskeyword(name):
        name = f"{stem}_{(count := count + 1)}"
    return name


def _indented(lines: Sequence[str]) -> str:
    return "".join(f"        {line}\n" for line in lines)
