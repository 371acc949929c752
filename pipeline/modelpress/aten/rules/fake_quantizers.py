"""The fake quantizers of quantization-aware training, whose scales a build keeps."""

from typing import Any

import numpy as np
import torch

from modelpress.aten.emitting.emitter import Emitter, axis
from modelpress.aten.errors import observer_is_on
from modelpress.aten.rules.arithmetic import clamp
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value
from modelpress.passes.given_scales import WeightGrid


@rule("fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine", takes_numbers=True)
def fake_quantize(
    g: Emitter, input: Value, scale: Any, zero_point: Any, quant_min: int, quant_max: int, **on: Any
) -> Value:
    """A constant is rounded now. What the `fake_quantize` op cannot say is spelt out."""
    dim = axis(on["axis"], input.rank) if "axis" in on else None
    shape = [-1 if place == dim else 1 for place in range(input.rank)]
    scale, zero = (g.reshape(g.tensor(item, "float32"), shape) for item in (scale, zero_point))
    steps: Any = g.known(scale)
    offsets: Any = g.known(zero)
    # Zero points that are floats are added before the rounding.
    has_float_zero = isinstance(zero_point, Value) and zero_point.dtype.startswith("float")
    is_fixed = steps is not None and offsets is not None and (steps > 0).all()
    is_grid = is_fixed and input.dtype == "float32" and np.array_equal(offsets, np.rint(offsets))
    lowest = -128 if quant_min < 0 else 0
    is_narrow = lowest <= quant_min and quant_max <= lowest + 255
    is_weight = g.known(input) is not None
    if is_grid and is_narrow and steps.size == 1 and not is_weight:
        grid = {"scale": float(steps.item()), "zero_point": int(offsets.item())}
        return g.op("fake_quantize", input=input, **grid, quant_min=quant_min, quant_max=quant_max)

    scaled = g.mul(input, g.op("reciprocal", input=scale))
    integers = g.op("round", input=g.add(scaled, zero) if has_float_zero else scaled)
    integers = clamp(g, integers if has_float_zero else g.add(integers, zero), quant_min, quant_max)
    result = g.cast(g.mul(g.sub(integers, zero), scale), input.dtype)
    if not (is_grid and is_weight):
        return result
    weight = g.graph.constant(g.known(result), parameter=_parameter_of(input))
    g.weight_grids[weight] = WeightGrid(steps, offsets, quant_min, quant_max)
    return weight


def _parameter_of(weight: Value) -> str | None:
    """A layer that trains with its batch norm multiplies its weight first."""
    while weight.producer is not None and weight.producer.inputs:
        weight = weight.producer.inputs[0]
    return weight.parameter


@rule("_fake_quantize_learnable_per_tensor_affine", "_fake_quantize_learnable_per_channel_affine")
def learnable(
    g: Emitter, input: Value, scale: Value, zero_point: Value, grad_factor: float, **grid: Any
) -> Value:
    whole = clamp(g, g.op("round", input=zero_point), grid["quant_min"], grid["quant_max"])
    return fake_quantize(g, input, scale, g.cast(whole, "int32"), **grid)


@rule("fused_moving_avg_obs_fake_quant")
def with_observer(
    g: Emitter, input: Value, ch_axis: int, per_row_fake_quant: bool, **args: Any
) -> Value:
    """Each call works out the scales from the observer's range, so torch is asked for them."""
    state = {name: g.known(item) for name, item in args.items() if isinstance(item, Value)}
    if any(data is None for data in state.values()) or np.any(state["observer_on"]):
        raise observer_is_on("it")
    if not np.any(state["fake_quant_on"]):
        return input
    tensors = {name: torch.tensor(data) for name, data in state.items()}
    channels = torch.zeros(g.size(input, ch_axis) if per_row_fake_quant else 1, 1)
    torch.ops.aten.fused_moving_avg_obs_fake_quant(
        channels, **args | tensors, ch_axis=0, per_row_fake_quant=per_row_fake_quant
    )
    scale, zero = (g.graph.constant(tensors[name].numpy()) for name in ("scale", "zero_point"))
    along = {"axis": ch_axis} if per_row_fake_quant else {}
    return fake_quantize(g, input, scale, zero, args["quant_min"], args["quant_max"], **along)
