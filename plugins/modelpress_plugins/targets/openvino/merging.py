"""Giving several models one file of weights."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from modelpress_plugins.targets.onnx.shared_weights import SharedWeights

_PLACE = re.compile(r'offset="(\d+)" size="(\d+)"')


def merge_weights(models: Sequence[Path], folder: Path, weights: str) -> None:
    """Copy each XML file into the folder, with its constants' places in the shared file."""
    shared = SharedWeights(folder / weights)
    for path in models:
        (folder / path.name).write_text(_moved(path, shared), encoding="utf-8")


def _moved(path: Path, shared: SharedWeights) -> str:
    own = np.memmap(path.with_suffix(".bin"), mode="r")

    def place(match: re.Match[str]) -> str:
        offset, size = map(int, match.groups())
        return f'offset="{shared.add(own[offset : offset + size])}" size="{size}"'

    # Indentation is a third of the file.
    return _PLACE.sub(place, re.sub(r"\n\t+<", "\n<", path.read_text(encoding="utf-8")))
