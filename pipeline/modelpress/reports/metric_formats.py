"""How each metric is written, and which way is better."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from modelpress.results.manifest import BuildRecord

Trend: TypeAlias = Literal["better", "worse", ""]


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str = ""
    better: int = 0
    """1 if more is better, -1 if less is, 0 if we cannot say."""
    decimals: int | None = None
    """None for three significant digits."""
    timed: bool = False
    """Whether it depends on the CPU."""


TIMES = "\N{MULTIPLICATION SIGN}"
METRICS = {
    "top1": Metric("Top-1", "%", 1, 2),
    "top5": Metric("Top-5", "%", 1, 2),
    "top1_drop": Metric("Top-1 drop", "", -1, 2),
    "agreement": Metric("Agreement", "%", 1, 1),
    "kl": Metric("KL", "", -1),
    "spread_error": Metric("Error / spread", "", -1),
    "max_error": Metric("Max error", "", -1),
    "latency_ms": Metric("Latency", " ms", -1, timed=True),
    "latency_p95_ms": Metric("Latency, p95", " ms", -1, timed=True),
    "speedup": Metric("Speed-up", TIMES, 1, 2, timed=True),
    "size_mb": Metric("Size", " MB", -1),
    "macs": Metric("MACs", "", -1),
}
_TIMING_NOISE = 0.05
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"))

# Colour codes whole; then other controls, lone surrogates and what else XML forbids.
_UNPRINTABLE = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
)


def metric(name: str) -> Metric:
    """A name such as `latency_ms/batch16` is that metric under other settings."""
    base, _, settings = name.partition("/")
    if base not in METRICS:
        return Metric(name)
    known = METRICS[base]
    return replace(known, title=f"{known.title}, {settings}") if settings else known


def in_order(names: set[str]) -> list[str]:
    return [name for name in METRICS if name in names] + sorted(names - METRICS.keys())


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


def figure(name: str, value: float | None, unit: bool = True) -> str:
    if value is None:
        return ""
    style = metric(name)
    text = number(value) if style.decimals is None else f"{value:z.{style.decimals}f}"
    return text + style.unit if unit else text


def build_figure(name: str, build: BuildRecord) -> str:
    """A drop comes with its standard error, as it is often no larger than that."""
    text = figure(name, build.metrics.get(name))
    if name.endswith("_drop") and name in build.standard_errors:
        return f"{text} ± {figure(name, build.standard_errors[name], unit=False)}"
    return text


def change(name: str, before: float, after: float) -> tuple[str, Trend]:
    """The difference with its sign, and whether it is for the better."""
    if after == before:
        return "same", ""
    style, size = metric(name), abs(after - before)
    text = figure(name, size, unit=False)
    if text == figure(name, 0, unit=False):
        text = number(size)
    if style.unit != "%":  # A difference of percentages is in points.
        text += style.unit
    noise = style.timed and size < _TIMING_NOISE * abs(before)
    gain = 0 if noise else (after - before) * style.better
    trend: Trend = "better" if gain > 0 else "worse" if gain < 0 else ""
    return ("+" if after > before else "-") + text, trend


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)
