"""The `pnnx` target: PyTorch's own modules and functions as an operator graph."""

from typing import Any

from pydantic import field_validator

from modelpress.api import Options, Runtime, Stage, hookimpl


class PnnxOptions(Options):
    moduleop: tuple[str, ...] = ()
    """Module classes to keep as one operator each: `package.module.Class`, or just `Class`."""

    @field_validator("moduleop", mode="before")
    @classmethod
    def _split_commas(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="pnnx",
            summary="Write model.pnnx.param, model.pnnx.bin and model_pnnx.py.",
            takes="graph",
            gives="build",
            side_by_side=True,
            zero_points=True,
            run="modelpress_plugins.targets.pnnx.stage:run",
            options=PnnxOptions,
            packages=("torch",),
        )
    ]


@hookimpl
def modelpress_runtimes() -> list[Runtime]:
    return [
        Runtime(
            name="pnnx",
            summary="The pnnx operators, run one by one in PyTorch.",
            load="modelpress_plugins.targets.pnnx.runtime:load",
            probe="modelpress_plugins.targets.pnnx.runtime:probe",
            profile="modelpress_plugins.targets.pnnx.runtime:profile",
            packages=("torch",),
        )
    ]
