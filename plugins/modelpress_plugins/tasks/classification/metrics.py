"""The metrics of class scores: a figure for each row."""

import numpy as np

from modelpress.api import Array, Rows, kl_divergence


def top1(rows: Rows) -> Array | None:
    return 100.0 * (rows.output.argmax(1) == rows.labels) if _has_classes(rows) else None


def top5(rows: Rows) -> Array | None:
    if rows.labels is None or not _has_classes(rows):
        return None
    best = np.argsort(-rows.output, axis=1, kind="stable")[:, :5]
    return 100.0 * (best == rows.labels[:, None]).any(1)


def agreement(rows: Rows) -> Array:
    return 100.0 * (rows.output.argmax(1) == rows.source.argmax(1))


def kl(rows: Rows) -> Array:
    # Rounding can take it just below zero.
    return np.maximum(kl_divergence(rows.source, rows.output), 0)


def _has_classes(rows: Rows) -> bool:
    return rows.labels is not None and rows.labels.ndim == 1 and rows.labels.dtype.kind in "iub"
