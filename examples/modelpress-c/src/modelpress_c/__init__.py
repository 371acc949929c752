"""What the plugin offers. Every `deploy` command imports this, so it imports nothing heavy."""

from collections.abc import Callable
from typing import Any

from pydantic import Field

from modelpress.api import Options, Runtime, Stage, Trait, hookimpl

FORMAT = 1
"""Of a build's files, and of `details` in its build.json."""


class COptions(Options):
    compiler: str = "cc"
    """A C compiler that takes gcc's flags."""
    optimize: int = Field(default=3, ge=0, le=3)
    """The compiler's `-O` level."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="c",
            summary="Write model.c and weights.bin, and compile model.so.",
            takes="graph",
            gives="build",
            run="modelpress_c.stage:run",
            options=COptions,
        )
    ]


@hookimpl
def modelpress_runtimes() -> list[Runtime]:
    return [
        Runtime(
            name="c",
            summary="The compiled C, called through ctypes.",
            load="modelpress_c.runtime:load",
            probe="modelpress_c.runtime:probe",
        )
    ]


@hookimpl
def modelpress_op_traits() -> list[Trait]:
    from .squareplus import TRAIT

    return [TRAIT]


@hookimpl
def modelpress_lowering_rules(target: str) -> dict[str, Callable[..., Any]] | None:
    from .squareplus import RULES, TRAIT

    return {TRAIT.name: RULES[target]} if target in RULES else None
