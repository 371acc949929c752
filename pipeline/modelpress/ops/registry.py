"""Looking up an op's trait."""

from collections.abc import Mapping
from typing import Any

from modelpress.ops.trait import Inferred, Trait


def trait(op: str) -> Trait:
    raise NotImplementedError


def infer(op: str, args: Mapping[str, Any]) -> Inferred:
    raise NotImplementedError
