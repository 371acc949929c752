"""Tiny models that cover the kinds of code people bring, each with PyTorch as its truth."""

from . import (  # noqa: F401 - importing a family adds its cases
    convolutions,
    elementwise,
    geometry,
    programs,
    selections,
    sequences,
    traps,
)
from .case import CASES, Case, assert_matches, max_error

__all__ = ["CASES", "Case", "assert_matches", "max_error"]
