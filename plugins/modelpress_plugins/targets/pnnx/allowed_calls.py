"""All that a pnnx file may call. A name that is not here is refused, never looked up."""

import contextlib
import re
from typing import Any

import torch

from modelpress.api import StageError, torch_internals, trait


def _names(prefix: str, text: str) -> set[str]:
    """The words of `text`, with each `#` standing for 1, 2 and 3."""
    return {prefix + word.replace("#", rank) for word in text.split() for rank in "123"}


MODULES = _names(
    "nn.",
    """AdaptiveAvgPool#d AdaptiveMaxPool#d AvgPool#d BatchNorm#d CELU ChannelShuffle CircularPad#d
    ConstantPad#d Conv#d ConvTranspose#d ELU Embedding Fold GELU GLU GRU GroupNorm Hardshrink
    Hardsigmoid Hardswish Hardtanh Identity InstanceNorm#d LayerNorm LeakyReLU Linear
    LocalResponseNorm LogSigmoid LogSoftmax LPPool#d LSTM MaxPool#d Mish MultiheadAttention
    PixelShuffle PixelUnshuffle PReLU ReflectionPad#d ReLU ReLU6 ReplicationPad#d RMSNorm RNN SELU
    Sigmoid SiLU Softmax Softmax2d Softmin Softplus Softshrink Softsign Tanh Tanhshrink Threshold
    Unfold Upsample UpsamplingBilinear2d UpsamplingNearest2d ZeroPad#d""",
)
FUNCTIONS = {
    *_names(
        "F.",
        """adaptive_avg_pool#d adaptive_max_pool#d affine_grid avg_pool#d batch_norm celu conv#d
        conv_transpose#d elu embedding fold gelu glu grid_sample group_norm hardshrink hardsigmoid
        hardswish hardtanh instance_norm interpolate layer_norm leaky_relu linear
        local_response_norm log_softmax logsigmoid lp_pool#d max_pool#d mish normalize pad
        pairwise_distance pixel_shuffle pixel_unshuffle prelu relu relu6 rms_norm
        scaled_dot_product_attention selu sigmoid silu softmax softmin softplus softshrink softsign
        tanh tanhshrink threshold unfold""",
    ),
    *_names(
        "torch.",
        """addmm amax amin arange argmax argmin baddbmm bitwise_and bitwise_not bitwise_or
        bitwise_xor bmm chunk clamp clone cross cumprod cumsum diag eq flatten flip full full_like
        gather ge gt index_select isinf isnan le logical_and logical_not logical_or logical_xor
        logsumexp lt masked_select matmul max mean min mm mv narrow ne nonzero norm ones ones_like
        prod repeat_interleave roll scatter_add split squeeze std sum t tensor_split tile topk
        transpose unbind unsqueeze var where zeros zeros_like""",
    ),
    *_names(
        "Tensor.",
        """clone contiguous expand_as item masked_fill new_ones new_zeros reshape_as select to
        type_as unflatten view_as""",
    ),
}
CONSTANTS = _names(
    "torch.",
    """float double half bfloat16 long int short int8 uint8 bool float32 float64 float16 int64 int32
    int16 complex64 complex128 contiguous_format preserve_format channels_last""",
)


def torch_operator(name: str) -> Any:
    """The overload that `aten::sort.stable` names, if it takes tensors and only gives tensors."""
    match = re.fullmatch(r"([a-zA-Z]\w*)::(\w+)(?:\.([a-zA-Z]\w*))?", name, re.ASCII)
    if match is None or match[1] in ("prim", "profiler", "debugprims") or "c10d" in match[1]:
        return None
    if match[1] != "aten":
        with contextlib.suppress(StageError):
            trait(name)  # Plugins and torchvision register their operators when first asked.
    packet = getattr(getattr(torch.ops, match[1]), match[2], None)
    overload = getattr(packet, match[3] or "default", None)
    schema = torch_internals.schema_of(overload)
    if schema is None or schema.is_mutable or not schema.returns:
        return None
    takes_tensor = any("Tensor" in str(argument.type) for argument in schema.arguments)
    return overload if takes_tensor else None
