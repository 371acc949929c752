"""Ops that make a tensor."""

from typing import Any

import torch

from modelpress_plugins.importers.onnx.dtypes import cannot_hold, dtype_of
from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor
from modelpress_plugins.importers.onnx.errors import Unsupported, draws_random_numbers
from modelpress_plugins.importers.onnx.rules.table import rule


@rule("Constant")
def constant(g: Emitter, **attributes: Any) -> Tensor:
    ((name, content),) = attributes.items()
    if name.startswith(("value_int", "value_float")):
        return g.tensor(content, torch.float32 if "float" in name else torch.int64)
    if name != "value":
        raise Unsupported(f"a graph cannot hold its {name}")
    return content


@rule("ConstantOfShape")
def constant_of_shape(g: Emitter, shape: Tensor, value: Tensor | None = None) -> Tensor:
    value = value or g.tensor(0, torch.float32)
    if value.stored_as:
        raise cannot_hold(value.stored_as)
    return g.full(shape.tolist(), value.item(), value.dtype)


@rule("Range")
def arange(g: Emitter, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    bounds = [x.item() for x in (start, limit, delta)]
    if all(x.data is not None for x in (start, limit, delta)):
        bounds[1] = (max if bounds[2] > 0 else min)(bounds[:2])  # torch has no empty way back.
    return g.op("arange", *bounds, dtype=start.dtype)


@rule("EyeLike")
def eye_like(g: Emitter, x: Tensor, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = map(g.arange, x.shape)
    return (rows.unsqueeze(1) + k).eq(columns).to(dtype_of(dtype) if dtype else x.dtype)


@rule("OneHot")
def one_hot(g: Emitter, indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    axis, count = axis % (indices.rank + 1), depth.to(torch.int64).item()
    indices = indices.to(torch.int64).unsqueeze(axis)
    places = g.arange(count).along(axis, indices.rank)
    is_hot = indices.eq(places).logical_or(indices.eq(places - count))
    return is_hot.where(values.select(0, 1), values.select(0, 0))


@rule("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
@rule("Bernoulli", "Multinomial")
def random(g: Emitter, *inputs: Tensor, **attributes: Any) -> Tensor:
    raise draws_random_numbers()
