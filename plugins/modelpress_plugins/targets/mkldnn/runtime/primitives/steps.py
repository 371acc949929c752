"""The ops between layers as primitives, so that they do not end a segment."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.post_ops import POST_OPS
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Post
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import (
    Attributes,
    PrimitiveCall,
    PrimitiveDescriptor,
    Spec,
    View,
)
from modelpress_plugins.targets.mkldnn.runtime.primitives.library import Dnnl, Refused, dims

BINARY = {"add": Dnnl.binary_add, "mul": Dnnl.binary_mul}


def eltwise_of(post: Post) -> tuple[Dnnl, float, float]:
    """The algorithm, alpha and beta."""
    assert post.op is not None
    post_op, (_, scalars, variant) = POST_OPS[post.op], post.unary()
    alpha, beta, *_ = *post_op.constants, *scalars, 0.0, 0.0
    name = "gelu_tanh" if variant == "tanh" else post_op.eltwise
    return Dnnl[f"eltwise_{name}"], alpha, beta


def _flat(spec: Spec) -> Spec:
    return Spec.plain([math.prod(spec.shape)], spec.dtype)


def activation(x: Spec, *, post: Post) -> PrimitiveCall:
    algorithm, *scalars = eltwise_of(post)
    args = (Dnnl.forward_inference, algorithm, *[_flat(x).layout()] * 2, *scalars)
    description = PrimitiveDescriptor("eltwise_forward", *args)
    return PrimitiveCall(description, {Dnnl.ARG_SRC: x}, x)


def unchanged(x: Spec) -> View:
    return View(x, x)


def reorder(x: Spec, *, order: Sequence[int]) -> View:
    return unchanged(Spec.dense(x.shape, x.dtype, order))


def reshape(x: Spec, *, shape: Sequence[int]) -> View:
    if math.prod(shape) != math.prod(x.shape):
        raise Refused(f"{x} does not have the elements of {shape}")
    return View(Spec.plain(x.shape, x.dtype), Spec.plain(shape, x.dtype))


def permute(x: Spec, *, dims: Sequence[int]) -> View:
    shape, strides = (tuple(sizes[axis] for axis in dims) for sizes in (x.shape, x.strides))
    return View(x, Spec(shape, strides, x.dtype))


def layer_norm(x: Spec, weight: Spec, bias: Spec, *, eps: float) -> PrimitiveCall:
    """Along the last axis."""
    if x.dtype != torch.float32 or not weight == bias == Spec.plain(x.shape[-1:], x.dtype):
        raise Refused("it is not float32, with a weight and a bias for the last axis")
    x, rows = Spec.plain(x.shape, x.dtype), [math.prod(x.shape[:-1]), x.shape[-1]]
    matrix, flags = Spec.plain(rows, x.dtype).layout(), Dnnl.use_scale | Dnnl.use_shift
    args = Dnnl.forward_inference, matrix, matrix, None, eps, flags
    operands: dict[int, Spec] = {Dnnl.ARG_SRC: x, Dnnl.ARG_SCALE: weight, Dnnl.ARG_SHIFT: bias}
    return PrimitiveCall(PrimitiveDescriptor("layer_normalization_forward", *args), operands, x)


def convert(
    x: Spec,
    *,
    dtype: torch.dtype,
    order: Sequence[int] | None = None,
    scale: float = 1.0,
    zero_point: int = 0,
    gains: Tensor | None = None,
) -> PrimitiveCall:
    """x * gains / scale + zero_point, rounded to `dtype`, with its axes in `order`."""
    attributes, result = Attributes(), Spec.dense(x.shape, dtype, order or x.order)
    constants = attributes.zero_point(Dnnl.ARG_DST, zero_point)
    if gains is not None:
        axis = len(x.shape) - gains.ndim
        if axis < 0 or len(gains) != x.shape[axis]:
            raise Refused(f"{len(gains)} gains do not fit {x}")
        factors = (gains.double() / scale).float().flatten()
        constants |= attributes.scales(Dnnl.ARG_SRC, factors, 1 << axis)
    elif scale != 1:
        factor = torch.tensor([1 / scale], dtype=torch.float32, device="cpu")
        constants |= attributes.scales(Dnnl.ARG_SRC, factor)
    alike = gains is None and result.same_layout(x._replace(dtype=dtype))
    source, target = (_flat(spec) if alike else spec for spec in (x, result))
    description = PrimitiveDescriptor.of_reorder(source.layout(), target.layout(), attributes)
    return PrimitiveCall(description, {Dnnl.ARG_SRC: x}, result, constants)


def dequantize(x: Spec, *, scale: float, zero_point: int) -> PrimitiveCall:
    """(x - zero_point) * scale, as float32."""
    attributes, result = Attributes(), x._replace(dtype=torch.float32)
    constants = attributes.zero_point(Dnnl.ARG_SRC, zero_point)
    factor = torch.tensor([scale], dtype=torch.float32, device="cpu")
    constants |= attributes.scales(Dnnl.ARG_SRC, factor)
    layouts = _flat(x).layout(), _flat(result).layout()
    description = PrimitiveDescriptor.of_reorder(*layouts, attributes)
    return PrimitiveCall(description, {Dnnl.ARG_SRC: x}, result, constants)


def with_row(x: Spec, row: Spec, *, op: str) -> PrimitiveCall:
    """The sum or product of images of one pixel and one number for each channel."""
    shape = (1, *x.shape[1:])
    if x.dtype != row.dtype or x.shape[2:] != (1, 1) or row.shape not in (shape, shape[1:]):
        raise Refused("the operand is not one number for each channel")
    x, row = (Spec.plain(spec.shape, spec.dtype) for spec in (x, row))
    layouts = x.layout(), Spec.plain(shape, x.dtype).layout(), x.layout()
    description = PrimitiveDescriptor("binary", BINARY[op], *layouts)
    return PrimitiveCall(description, {Dnnl.ARG_SRC: x, Dnnl.ARG_SRC_1: row}, x)


def scale_channels(x: Spec, gains: Spec) -> PrimitiveCall:
    """An image times one number for each sample and channel, as in squeeze-and-excitation."""
    if x.dtype != gains.dtype or gains.shape != (*x.shape[:2], 1, 1):
        raise Refused("the gains are not one for each sample and channel")
    x, gains = (Spec.channels_last(spec.shape, spec.dtype) for spec in (x, gains))
    layouts = x.layout(), gains.layout(), x.layout()
    description = PrimitiveDescriptor("binary", BINARY["mul"], *layouts)
    return PrimitiveCall(description, {Dnnl.ARG_SRC: x, Dnnl.ARG_SRC_1: gains}, x)


def max_pool(
    x: Spec, *, kernel_size: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> PrimitiveCall:
    return _pool(Dnnl.pooling_max, x, kernel_size, stride, padding)


def global_average(x: Spec) -> PrimitiveCall:
    return _pool(Dnnl.pooling_avg_exclude_padding, x, x.shape[2:], [1, 1], [0, 0])


def _pool(
    algorithm: Dnnl, x: Spec, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> PrimitiveCall:
    axes = zip(x.shape[2:], kernel, stride, padding, strict=True)
    sizes = [(size + 2 * pad - window) // step + 1 for size, window, step, pad in axes]
    x, result = (Spec.channels_last(shape, x.dtype) for shape in (x.shape, [*x.shape[:2], *sizes]))
    geometry = map(dims, (stride, kernel, [0, 0], padding, padding))
    args = (Dnnl.forward_inference, algorithm, x.layout(), result.layout(), *geometry)
    description = PrimitiveDescriptor("pooling_forward", *args)
    return PrimitiveCall(description, {Dnnl.ARG_SRC: x}, result)
