"""Builds that run inside PyTorch, on fused and prepacked oneDNN kernels."""

from typing import Literal

from pydantic import PositiveInt

from modelpress.api import Int8Options, Runtime, Stage, hookimpl

FORMAT = 1
"""Of the `mkldnn::` ops in a build's graph."""
LATEST_FORMAT = 2
"""Only for builds with stored weights or a run's `output_gains`, which format 1 lacks."""


class MkldnnOptions(Int8Options):
    precision: Literal["fp32", "bf16", "int8"] | None = None
    """Default: `int8` for a quantized graph, else `fp32`. The others use its float weights."""
    policy: Literal["heuristic", "profile"] = "heuristic"
    """How each layer's algorithm is chosen: by rule, or by timing the candidates on this CPU."""
    reproducible: bool = False
    """Allow only algorithms whose results do not depend on where tensors lie in memory."""
    threads: PositiveInt | None = None
    """The number of threads that `profile` times with. Default: torch's."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="mkldnn",
            summary="Build for oneDNN inside PyTorch, in fp32, bf16 or int8.",
            takes="graph",
            gives="build",
            side_by_side=lambda options: options.policy != "profile",
            zero_points=True,
            storage_only=True,
            recommended=True,
            run="modelpress_plugins.targets.mkldnn.stage:run",
            options=MkldnnOptions,
            packages=("torch",),
        )
    ]


@hookimpl
def modelpress_runtimes() -> list[Runtime]:
    return [
        Runtime(
            name="mkldnn",
            summary="oneDNN, through torch.",
            load="modelpress_plugins.targets.mkldnn.runtime.loading:Session",
            probe="modelpress_plugins.targets.mkldnn.runtime.inspection:probe",
            profile="modelpress_plugins.targets.mkldnn.runtime.inspection:profile",
            packages=("torch",),
        )
    ]
