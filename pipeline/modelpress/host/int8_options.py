"""The option that targets with int8 kernels share."""

from typing import Literal

from modelpress.options import Options


class Int8Options(Options):
    """The base of the options of a target that knows where its int8 kernels lose."""

    int8_layers: Literal["faster", "all"] = "faster"
    """Which quantized layers compute in int8. With `faster`, those that x86 runs more slowly that
    way compute in float, from their int8 weights."""
