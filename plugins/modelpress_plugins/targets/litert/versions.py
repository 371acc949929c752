"""The version of each operator, and from those the oldest runtime that takes a file.

The figures are those of LiteRT's converter, in op_version.cc and runtime_version.cc. Releases are
TensorFlow Lite's, whose numbers LiteRT's files still use.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from modelpress.api import OldestRuntime
from modelpress_plugins.targets.litert.operators import Operator

Test = Callable[[Operator], bool]
Release = tuple[int, int]

_SIGNATURES: Release = (2, 5)
"""Every file has a signature, so operators that are older than that need no release here."""
_PACKAGES: dict[Release, str] = {(2, 17): "1.0.1"}
"""The first `ai-edge-litert` that has all of a TensorFlow Lite release."""


class Version(NamedTuple):
    number: int
    applies: Test = lambda operator: True
    release: Release = _SIGNATURES


def _reads(*dtypes: str, at: int = 0) -> Test:
    return lambda operator: operator.inputs[at].dtype in dtypes


def _casts(*dtypes: str) -> Test:
    return lambda operator: any(x.dtype in dtypes for x in (operator.inputs[0], operator.output))


def _has(option: str) -> Test:
    return lambda operator: bool(operator.options.get(option))


def _over(rank: int) -> Test:
    return lambda operator: len(operator.inputs[0].shape) > rank


def _broadcasts_over_four(operator: Operator) -> bool:
    first, second = (x.shape for x in operator.inputs)
    return (first != second or None in first) and max(len(first), len(second)) > 4


def _is_grouped(operator: Operator) -> bool:
    return operator.inputs[0].shape[3] != operator.inputs[1].shape[3]


def _is_dilated(operator: Operator) -> bool:
    return any(operator.options.get(f"dilation{axis}Factor", 1) > 1 for axis in "HW")


def _is_per_channel(operator: Operator) -> bool:
    quantization = operator.inputs[0].quantization
    return quantization is not None and len(quantization.scales) > 1


def _amplifies(operator: Operator) -> bool:
    grids = [x.quantization for x in (*operator.inputs, operator.output)]
    steps = [grid.scales[0] for grid in grids if grid]
    return len(steps) == 3 and steps[0] * steps[1] >= steps[2]


def _since(*release: int) -> list[Version]:
    return [Version(1, release=(release[0], release[1]))]


_INT8, _BOOL = Version(2, _reads("int8")), Version(3, _reads("bool"))
_FIVE_AXES = Version(3, _broadcasts_over_four)

_VERSIONS: dict[str, Sequence[Version]] = {
    **dict.fromkeys(
        (
            *("AVERAGE_POOL_2D", "MAX_POOL_2D", "CONCATENATION", "DEPTH_TO_SPACE"),
            *("LOGISTIC", "TANH", "MEAN"),
        ),
        (_INT8,),
    ),
    **dict.fromkeys(("PAD", "PADV2"), (Version(4, _over(4), (2, 6)), _INT8)),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), (_FIVE_AXES,)),
    "ADD": [Version(4, _reads("int64"), (2, 6)), _INT8],
    "SUB": [Version(4, _reads("int64")), _FIVE_AXES, _INT8],
    "MUL": [Version(5, _reads("int64"), (2, 6)), Version(3, _amplifies), _INT8],
    "DIV": [Version(2, _broadcasts_over_four)],
    "FLOOR_DIV": [Version(2, _reads("float32"))],
    "CONV_2D": [Version(6, _is_grouped, (2, 9)), Version(3, _reads("int8"))],
    "DEPTHWISE_CONV_2D": [Version(3, _reads("int8")), Version(2, _is_dilated)],
    "FULLY_CONNECTED": [Version(5, _has("keepNumDims")), Version(4, _reads("int8"))],
    "TRANSPOSE_CONV": [Version(3)],
    "RESIZE_BILINEAR": [Version(3, _has("halfPixelCenters")), _INT8],
    "TRANSPOSE": [
        Version(6, _over(5), (2, 12)),
        Version(4, _over(4)),
        _BOOL,
        _INT8,
    ],
    "STRIDED_SLICE": [Version(4, _over(4)), _BOOL, _INT8],
    "GATHER": [_BOOL, _INT8],
    "REVERSE_V2": [Version(2, _reads("bool"))],
    "BROADCAST_TO": [Version(2)],
    "DEQUANTIZE": [Version(3, _reads("float16")), Version(5, _is_per_channel, (2, 7)), _INT8],
    "CAST": [Version(5, _casts("float64", "float16"), (2, 12)), Version(3, _casts("int8"), (2, 8))],
    "GELU": _since(2, 9),
    "ATAN2": _since(2, 10),
    **{f"UNSORTED_SEGMENT_{kind}": _since(2, 10) for kind in ("SUM", "PROD", "MAX")},
    "UNSORTED_SEGMENT_MIN": _since(2, 11),
}
"""The first that applies holds, and else version 1."""


def version_of(operator: Operator) -> Version:
    candidates = _VERSIONS.get(operator.code, ())
    return next((version for version in candidates if version.applies(operator)), Version(1))


def needed_release(operators: Sequence[Operator]) -> Release:
    return max(version_of(operator).release for operator in operators)


def oldest_runtime(operators: Sequence[Operator]) -> OldestRuntime:
    newest = max(operators, key=lambda operator: version_of(operator).release)
    number, _, release = version_of(newest)
    what = "its signature" if release == _SIGNATURES else f"{newest.code} version {number}"
    return OldestRuntime(
        package="ai-edge-litert",
        version=next(package for has, package in _PACKAGES.items() if has >= release),
        because=f"{what}, from TensorFlow Lite {release[0]}.{release[1]}",
    )
