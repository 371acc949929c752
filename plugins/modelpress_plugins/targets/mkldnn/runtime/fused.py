"""A layer and its post-ops as one function: fused, or one by one where that is not possible."""

import functools
from dataclasses import replace

from torch import Tensor

from modelpress.api import trait
from modelpress_plugins.targets.mkldnn.post_ops import POST_OPS, takes_broadcast
from modelpress_plugins.targets.mkldnn.runtime.conversions import dequantizer, quantizer
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post
from modelpress_plugins.targets.mkldnn.runtime.padding_workarounds import is_hazardous
from modelpress_plugins.targets.mkldnn.runtime.reshaped_layers import Prepack


def bind(layer: KernelSpec, packed: Packed, post: Post) -> Kernel:
    """The passes saw only the captured sizes, so each call checks that `other` still fits."""
    result_shape = functools.lru_cache(maxsize=16)(layer.shape_rule())
    unfused, fused = _unfused(layer, packed, post), packed.kernel(post)
    if fused is None and post.output_grid and post.gains is not None:
        in_float = bind(layer, packed, post._replace(output_grid=None, gains=None))
        quantize = quantizer(*post.output_grid, post.gains)
        return lambda x: quantize(in_float(x))
    if fused is None:
        return unfused
    if post.binary is None:
        return lambda x: fused(x) if x.numel() else unfused(x)
    site = layer.site
    by_channel = packed.kernel(post._replace(in_place=False)) if packed.broadcasts else None

    def run(x: Tensor, other: Tensor) -> Tensor:
        shape = result_shape(x.shape)
        if not x.numel():
            return unfused(x, other)
        if other.shape == shape:
            return fused(x, other)
        if by_channel and takes_broadcast(site, other.shape) and other.shape[1] in (1, shape[1]):
            return by_channel(x, other)
        return unfused(x, other)

    return run


def _unfused(layer: KernelSpec, packed: Packed, post: Post) -> Kernel:
    bare, result_shape, dtype = packed.bare(), layer.shape_rule(), layer.float_dtype
    binary = trait(post.binary).kernel if post.binary else None
    widen: Kernel = dequantizer(*post.other_grid) if post.other_grid else Tensor.float
    steps: list[Kernel] = []
    if post.op:
        arguments = dict(zip(POST_OPS[post.op].arguments, post.arguments, strict=True))
        steps.append(functools.partial(trait(post.op).kernel, **arguments))
    grid = post.output_grid
    steps.append(quantizer(*grid, post.gains) if grid else lambda y: y.to(dtype))

    def run(x: Tensor, other: Tensor | None = None) -> Tensor:
        y = (bare(x) if x.numel() else x.new_empty(result_shape(x.shape))).float()
        if binary is not None:
            y = binary(y, widen(other))
        for step in steps:
            y = step(y)
        return y

    return run


class Repacking:
    """A convolution of dynamic size. oneDNN picks a weight's layout by the size of the input.

    Weights packed for another size are reordered within every call, so a size that comes twice in
    a row gets its own.
    """

    def __init__(self, layer: KernelSpec, prepack: Prepack, post: Post) -> None:
        self._layer, self._prepack, self._post = layer, prepack, post
        self._last = tuple(layer.input_size)
        self._packed_for = self._pack(self._last)

    def _pack(self, size: tuple[int, ...]) -> tuple[tuple[int, ...], Kernel]:
        layer = replace(self._layer, input_size=size)
        return size, bind(layer, self._prepack(layer), self._post)

    def _no_hazard_at(self, *sizes: tuple[int, ...]) -> bool:
        return not any(is_hazardous(replace(self._layer, input_size=size)) for size in sizes)

    def __call__(self, x: Tensor, *other: Tensor) -> Tensor:
        size, (packed_size, kernel) = tuple(x.shape), self._packed_for
        unusual = size != packed_size and x.numel()
        if unusual and (size == self._last or not self._no_hazard_at(size, packed_size)):
            _, kernel = self._packed_for = self._pack(size)
        self._last = size
        return kernel(x, *other)
