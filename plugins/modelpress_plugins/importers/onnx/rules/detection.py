"""The ops of detectors, as torchvision's."""

import importlib
from typing import Any

import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.shapes import padded
from modelpress_plugins.importers.onnx.rules.table import rule
from modelpress_plugins.importers.onnx.rules.windows import window_of


def _torchvision(g: Emitter, name: str, *args: Any) -> Tensor:
    importlib.import_module("torchvision")  # It registers its operators on import.
    return g.op(f"torchvision::{name}", *args)


@rule("NonMaxSuppression")
def non_max_suppression(
    g: Emitter,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    center_point_box: int = 0,
) -> Tensor:
    """A row of (image, class, box) for each box that is kept."""
    first, second = boxes.split_with_sizes([2, 2], 2)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    corners = g.op("cat", [first.minimum(second), first.maximum(second)], 2)
    images, classes, _ = scores.shape
    limit, threshold = (0 if x is None else x.item() for x in (most, overlap))

    def one_class(index: Number, _: list[Any]) -> tuple[bool, list[Any], list[Tensor]]:
        image, label = index // classes, index % classes
        own, found = corners.select(0, image), scores.select(0, image).select(0, label)
        places = (
            g.arange(found.shape[0]) if least is None else found.gt(least).nonzero().select(1, 0)
        )
        kept = _torchvision(g, "nms", own.index([places]), found.index([places]), threshold * 1.0)
        kept = places.index([kept.slice(0, 0, g.compute("max", limit, 0))])
        columns = [g.tensor(number).expand(kept.shape) for number in (image, label)]
        return True, [], [g.op("stack", [*columns, kept], 1)]

    return g.op("cat", g.loop(images * classes, True, [], one_class, collected=1)[1][0], 0)


@rule("RoiAlign")
def roi_align(
    g: Emitter,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    *,
    opset: int,
) -> Tensor:
    if mode != "avg":
        raise Unsupported("it takes the maximum of its samples")
    aligned = opset >= 16 and coordinate_transformation_mode != "output_half_pixel"
    rows = g.op("cat", [images.to(x.dtype).unsqueeze(1), boxes], 1)
    settings = spatial_scale, output_height, output_width, sampling_ratio, aligned
    return _torchvision(g, "roi_align", x, rows, *settings)


@rule("DeformConv")
def deform_conv(
    g: Emitter,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Any = None,
    **settings: Any,
) -> Tensor:
    if x.rank != 4:
        raise Unsupported("it has other than 2 spatial axes")
    window = window_of(x, kernel_shape or weight.shape[2:], **settings)
    x, bias = padded(x, window.before, window.after), bias or g.full(weight.shape[:1], 0, x.dtype)
    tensors = x, weight, offset, mask or g.full([1, 1], 0, torch.float32).to(x.dtype), bias
    settings_in_order = *window.strides, 0, 0, *window.dilations, group, offset_group, bool(mask)
    return _torchvision(g, "deform_conv2d", *tensors, *settings_in_order)
