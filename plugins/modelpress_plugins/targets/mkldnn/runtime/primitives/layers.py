"""Convolutions and linear layers, in every precision."""

import math
import weakref
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.int8_rescaling import UNIT_GRID, Int8Rescaling
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post
from modelpress_plugins.targets.mkldnn.runtime.primitives.compiled_segment import reordered
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import (
    Attributes,
    Constant,
    PrimitiveCall,
    PrimitiveDescriptor,
    PrimitiveOp,
    Spec,
    layout,
)
from modelpress_plugins.targets.mkldnn.runtime.primitives.library import (
    Dnnl,
    Handle,
    Refused,
    dims,
    library,
)
from modelpress_plugins.targets.mkldnn.runtime.primitives.segment import as_kernel
from modelpress_plugins.targets.mkldnn.runtime.primitives.steps import BINARY, eltwise_of


class _Weights:
    """Weights in each layout that a living primitive wants, which depends on the input's size."""

    def __init__(self, plain: Tensor, compensated: bool) -> None:
        self.any_layout = layout(plain.shape, plain.dtype, None)
        self._source = Constant(plain)
        self._compensated = compensated
        """For a zero point, oneDNN packs sums among the weights, and cannot unpack those."""
        self._forms: weakref.WeakSet[Constant] = weakref.WeakSet()

    def packed(self, wanted: Handle) -> Constant:
        equal = library().functions["memory_desc_equal"]
        form = next((form for form in self._forms if equal(form.layout, wanted)), None)
        form = form or reordered(self._source, wanted)
        self._latest = form  # Kept alive until a compiled segment holds it.
        self._forms.add(form)
        if not self._compensated:
            self._source = form
        return form


class PrimitiveLayer(Packed):
    def __init__(self, layer: KernelSpec) -> None:
        self.broadcasts = bool(layer.axes) and layer.precision != "int8"
        self._axes, self._groups = layer.axes, layer.groups
        self._result_shape, self._float_dtype = layer.shape_rule(), layer.float_dtype
        self._affine = Int8Rescaling(layer) if layer.precision == "int8" else None
        self._bias = None if layer.bias is None else layer.bias.float()
        weight = layer.weight.contiguous() if layer.axes else layer.weight.contiguous().T
        weight = weight.unflatten(0, (layer.groups, -1)) if layer.groups > 1 else weight
        self._weights = _Weights(weight, bool(self._affine and self._affine.zero_point))
        gaps = [step - 1 for step in layer.dilation]
        self._geometry = [dims(part) for part in (layer.stride, gaps, *[layer.padding] * 2)]
        # Packs the weights at load, in the layout for the example's size.
        self._describe(Post(), Spec.plain([max(n, 1) for n in layer.input_size], layer.dtype))

    def step(self, post: Post) -> PrimitiveOp:
        return partial(self._describe, post)

    def kernel(self, post: Post) -> Kernel:
        return as_kernel(self.step(post), 2 if post.binary else 1)

    def _spec(self, shape: Sequence[int], dtype: torch.dtype) -> Spec:
        return (Spec.channels_last if self._axes else Spec.plain)(shape, dtype)

    def _layout(self, spec: Spec) -> Handle:
        """A linear layer joins the leading axes into the rows of one matrix."""
        rows = math.prod(spec.shape[:-1])
        return (spec if self._axes else Spec.plain([rows, spec.shape[-1]], spec.dtype)).layout()

    def _describe(self, post: Post, x: Spec, other: Spec | None = None) -> PrimitiveCall:
        dtype = torch.uint8 if post.output_grid else self._float_dtype
        result = self._spec(self._result_shape(x.shape), dtype)
        operands: dict[int, Spec] = {Dnnl.ARG_SRC: self._spec(x.shape, x.dtype)}
        attributes = Attributes()
        constants: dict[int, Constant] = {}
        bias, other_scale = self._bias, 1.0
        if self._affine is not None:
            scale, bias, other_scale, post = self._affine.folded(post)
            outputs = 0b10 if not self._axes else 0b11 if self._groups > 1 else 0b01
            constants |= attributes.scales(Dnnl.ARG_WEIGHTS, scale, outputs)
            constants |= attributes.zero_point(Dnnl.ARG_SRC, self._affine.zero_point)
        if other is not None and post.binary is not None:
            other = self._spec(other.shape, other.dtype)
            if not self._fits(other, result):
                raise Refused(f"{post.binary} cannot take {other} with a result of {result}")
            # oneDNN 3.12 overruns a buffer in a float product of one row with a sum.
            is_row = not self._axes and math.prod(result.shape[:-1]) == 1
            sums = self._affine or (post.in_place and not is_row)
            if other == result and post.binary == "add" and sums:
                attributes.sum(other_scale)
                operands[Dnnl.ARG_DST] = other
            else:
                operands[attributes.binary(BINARY[post.binary], self._layout(other))] = other
        if post.op is not None:
            attributes.eltwise(*eltwise_of(post))
        if post.output_grid is not None:
            step, zero_point = post.output_grid
            if post.gains is not None:
                shape = (1, -1, *[1] * self._axes)
                factors = Constant((post.gains.double() / step).float().reshape(shape))
                constants[attributes.binary(BINARY["mul"], factors.layout)] = factors
                step = 1.0
            if (step, zero_point) != UNIT_GRID:
                attributes.eltwise(Dnnl.eltwise_linear, 1 / step, zero_point)
        if bias is not None:
            constants[Dnnl.ARG_BIAS] = Constant(bias if self._axes else bias[None])
        layouts = (
            self._layout(operands[Dnnl.ARG_SRC]),
            self._weights.any_layout,
            None if bias is None else constants[Dnnl.ARG_BIAS].layout,
            self._layout(result),
        )
        if self._axes:
            args = (Dnnl.forward_inference, Dnnl.convolution_direct, *layouts, *self._geometry)
            made = PrimitiveDescriptor("convolution_forward", *args, attributes=attributes)
        else:
            made = PrimitiveDescriptor("matmul", *layouts, attributes=attributes)
        constants[Dnnl.ARG_WEIGHTS] = self._weights.packed(made.layout(Dnnl.ARG_WEIGHTS))
        return PrimitiveCall(made, operands, result, constants, post.in_place)

    def _fits(self, other: Spec, result: Spec) -> bool:
        by_channel = [(1, channels, *[1] * self._axes) for channels in (1, *result.shape[1:2])]
        broadcast = self.broadcasts and other.shape in by_channel
        return other.dtype == result.dtype and (other.shape == result.shape or broadcast)
