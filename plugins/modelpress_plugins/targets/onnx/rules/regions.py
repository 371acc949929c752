"""Pooling over boxes."""

from modelpress.api import Node
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor


def corners_of(onnx: Emitter, node: Node) -> Tensor:
    """Each row of `rois` has its image's number first."""
    return onnx.Slice(node["rois"], [1], [5], [1])


def roi_align(onnx: Emitter, node: Node, corners: Tensor | None = None) -> Tensor:
    onnx.require_opset(16)
    settings = ("spatial_scale", "pooled_height", "pooled_width", "sampling_ratio")
    if not all(isinstance(node[name], int | float) for name in settings):
        raise onnx.refuse("its scale or its result's size is known only when it runs")
    return onnx.RoiAlign(
        node["input"],
        corners_of(onnx, node) if corners is None else corners,
        onnx.cast(onnx.Gather(node["rois"], 0, axis=1), "int64"),
        coordinate_transformation_mode="half_pixel" if node["aligned"] else "output_half_pixel",
        output_height=node["pooled_height"],
        output_width=node["pooled_width"],
        sampling_ratio=max(node["sampling_ratio"], 0),
        spatial_scale=float(node["spatial_scale"]),
    )


RULES: dict[str, Rule] = {"torchvision::roi_align": roi_align}
