"""How figures, and changes in them, are written."""

import math
import re
from typing import Literal, TypeAlias

from modelpress.host.metrics import Metric
from modelpress.results.manifest import BuildRecord

Trend: TypeAlias = Literal["better", "worse", ""]

_TIMING_NOISE = 0.05
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"))

# Colour codes whole; then other controls, lone surrogates and what else XML forbids.
_UNPRINTABLE = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
)


def number(value: float) -> str:
    """Three significant digits, in few characters."""
    size = abs(value)
    if size == 0 or not math.isfinite(value) or size >= 1e15:
        return f"{value:.3g}"
    if size < 1e-3:
        return f"{value:.1e}".replace("e-0", "e-")
    for scale, prefix in _PREFIXES:
        if size >= scale:
            return number(value / scale) + prefix
    return f"{value:.{max(0, 2 - math.floor(math.log10(size)))}f}"


def figure(metric: Metric, value: float | None, unit: bool = True) -> str:
    if value is None:
        return ""
    text = number(value) if metric.decimals is None else f"{value:z.{metric.decimals}f}"
    return text + _suffix(metric) if unit else text


def _suffix(metric: Metric) -> str:
    """A word stands apart from its number, and a sign does not."""
    return f" {metric.unit}" if metric.unit[:1].isalpha() else metric.unit


def shows_error(name: str, build: BuildRecord) -> bool:
    """A drop comes with its standard error, as it is often no larger than that."""
    return name.endswith("_drop") and name in build.standard_errors


def build_figure(metric: Metric, name: str, build: BuildRecord) -> str:
    text = figure(metric, build.metrics.get(name))
    if shows_error(name, build):
        return f"{text} ± {figure(metric, build.standard_errors[name], unit=False)}"
    return text


def change(metric: Metric, before: float, after: float) -> tuple[str, Trend]:
    """The difference with its sign, and whether it is for the better."""
    if after == before:
        return "same", ""
    size = abs(after - before)
    text = figure(metric, size, unit=False)
    if text == figure(metric, 0, unit=False):
        text = number(size)
    if metric.unit != "%":  # A difference of percentages is in points.
        text += _suffix(metric)
    noise = metric.is_timed and size < _TIMING_NOISE * abs(before)
    loss = 0 if noise or not metric.better else metric.worsening(before, after)
    trend: Trend = "better" if loss < 0 else "worse" if loss > 0 else ""
    return ("+" if after > before else "-") + text, trend


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)
