"""Every way from a model to a callable that is timed, and which of them are compared."""

import os
from dataclasses import dataclass, field

from modelpress.api import cpu_name


@dataclass(frozen=True)
class Ours:
    target: str
    options: dict = field(default_factory=dict)
    scheme: str | None = None
    """That of the `quantize` stage before the target, if there is one."""
    merged: bool = False
    """Whether `merge-tokens` comes first, as in recipes/vit.yaml."""


@dataclass(frozen=True)
class Peer:
    module: str
    """In `benchmarks.peers`."""
    int8: bool = False
    load_options: dict = field(default_factory=dict)


@dataclass(frozen=True)
class InTorch:
    function: str
    """In `benchmarks.peers.pytorch`."""


ROUTES = {
    "eager": InTorch("eager"),
    "optimize_for_inference": InTorch("optimized_for_inference"),
    "torch.compile": InTorch("compiled"),
    "peer-onnxruntime-fp32": Peer("onnxruntime_quantizer"),
    "peer-onnxruntime-int8": Peer("onnxruntime_quantizer", int8=True),
    "peer-openvino-fp32": Peer("nncf_openvino", load_options={"precision": "f32"}),
    "peer-openvino-bf16": Peer("nncf_openvino", load_options={"precision": "bf16"}),
    "peer-nncf-int8": Peer("nncf_openvino", int8=True),
    "peer-pnnx-fp32": Peer("pnnx_ncnn"),
    "peer-litert-torch-fp32": Peer("torch_to_litert"),
    "mkldnn-fp32": Ours("mkldnn"),
    "mkldnn-bf16": Ours("mkldnn", {"precision": "bf16"}),
    "mkldnn-int8": Ours("mkldnn", scheme="affine"),
    "onnx-fp32": Ours("onnx"),
    "onnx-int8": Ours("onnx", scheme="affine"),
    "openvino-fp32": Ours("openvino"),
    "openvino-int8": Ours("openvino", scheme="affine"),
    "openvino-merged": Ours("openvino", {"int8_attention": True}, "affine", merged=True),
    "ncnn-fp32": Ours("ncnn"),
    "ncnn-int8": Ours("ncnn", scheme="ncnn"),
    "litert-fp32": Ours("litert"),
    "litert-int8": Ours("litert", scheme="litert"),
}

PAIRS = [
    ("mkldnn-fp32", "eager"),
    ("mkldnn-fp32", "optimize_for_inference"),
    ("mkldnn-fp32", "torch.compile"),
    ("mkldnn-fp32", "peer-onnxruntime-fp32"),
    ("mkldnn-bf16", "peer-openvino-bf16"),
    ("mkldnn-int8", "peer-onnxruntime-int8"),
    ("mkldnn-int8", "peer-nncf-int8"),
    ("onnx-fp32", "peer-onnxruntime-fp32"),
    ("onnx-int8", "peer-onnxruntime-int8"),
    ("openvino-fp32", "peer-openvino-fp32"),
    ("openvino-int8", "peer-nncf-int8"),
    ("openvino-merged", "peer-nncf-int8"),
    ("ncnn-fp32", "peer-pnnx-fp32"),
    ("litert-fp32", "peer-litert-torch-fp32"),
    ("litert-fp32", "onnx-fp32"),
]


def applies(name, model, batch):
    """ncnn has no batch axis, and emulated bf16 says nothing of the real thing."""
    if name.endswith("merged") and model != "vit":
        return False
    if "litert-torch" in name and not os.environ.get("LITERT_TORCH_PYTHON"):
        return False
    if name.endswith("bf16") and "bf16" not in cpu_name():
        return False
    return batch == 1 or not ("ncnn" in name or "pnnx" in name)
