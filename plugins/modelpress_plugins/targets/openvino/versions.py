"""The oldest OpenVINO that runs a model."""

from collections.abc import Iterator
from importlib import metadata

import openvino

from modelpress.api import OldestRuntime

COMPLETE_OPSETS = {f"opset{number}" for number in range(1, 16)}
"""Those that were complete in 2025.4, the first release whose CPU plugin runs `Identity`."""


def oldest_runtime(model: openvino.Model) -> OldestRuntime:
    """Every output is an `Identity`. Of a newer op, only this release is known to run it."""
    types = [op.get_type_info() for op in _ops_of(model)]
    newer = {kind.name for kind in types if kind.version_id not in COMPLETE_OPSETS} - {"Identity"}
    version = metadata.version("openvino") if newer else "2025.4"
    because = f"the op {min(newer, default='Identity')}"
    return OldestRuntime(package="openvino", version=version, because=because)


def _ops_of(model: openvino.Model) -> Iterator[openvino.Node]:
    """With those in branches and loops."""
    for op in model.get_ops():
        yield op
        if op.get_type_name() == "If":
            yield from _ops_of(op.get_function(0))
            yield from _ops_of(op.get_function(1))
        elif op.get_type_name() in ("Loop", "TensorIterator"):
            yield from _ops_of(op.get_function())
