"""Thumbnails of photos and masks."""

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from modelpress.ir.types import Array
from modelpress.results.examples.records import Example, MaskClass, Picture, Result

SIDE = 320

_COLOURS = ("#3b82f6", "#f59e0b", "#10b981", "#a855f7", "#22d3ee", "#fde047", "#92400e", "#f9a8d4")
_OTHERS = "#9ca3af"
_DIFFERENT = "#ff2d55"


def thumbnail(photo: Image.Image) -> Picture:
    small = photo.convert("RGB").resize(_fitted(photo.size), Image.Resampling.BICUBIC)
    small.info = {}  # Pillow would write the file's comment into the copy.
    return _picture(small, format="JPEG", quality=70, optimize=True)


def compare_masks(source: Array, build: Array, name_of: Callable[[int], str]) -> Example:
    """Both masks in the same colours, and the pixels that differ."""
    differs = source != build
    shares = [_shares(mask) for mask in (source, build)]
    changed = [_shares(mask[differs]) for mask in (source, build)]

    def importance(index: int) -> tuple[float, ...]:
        return tuple(sum(side.get(index, 0) for side in sides) for sides in (changed, shares))

    classes = sorted({**shares[0], **shares[1]}, key=importance, reverse=True)
    named, others = classes[: len(_COLOURS)], classes[len(_COLOURS) :]
    groups = [(name_of(i), colour, [i]) for i, colour in zip(named, _COLOURS, strict=False)]
    groups += [("other classes", _OTHERS, others)] if others else []
    legend = []
    for label, colour, members in groups:
        before, after = (min(sum(side.get(i, 0) for i in members), 1) for side in shares)
        legend.append(MaskClass(label=label, colour=colour, source=before, build=after))
    return Example(
        source=Result(mask=_coloured(source, named)),
        build=Result(mask=_coloured(build, named)),
        difference=Result(
            mask=_highlighted(differs), text=f"{100 * differs.mean():.3g}% of the pixels"
        ),
        legend=legend,
    )


def _shares(mask: Array) -> dict[int, float]:
    classes, counts = np.unique(mask, return_counts=True)
    return {int(index): count / mask.size for index, count in zip(classes, counts, strict=True)}


def _coloured(mask: Array, named: list[int]) -> Picture:
    slots = np.full(mask.shape, len(_COLOURS), np.uint8)
    for slot, index in enumerate(named):
        slots[mask == index] = slot
    image = Image.fromarray(slots)
    image = image.resize(_fitted(image.size), Image.Resampling.NEAREST)
    image.putpalette(bytes.fromhex("".join(colour[1:] for colour in (*_COLOURS, _OTHERS))))
    return _picture(image, format="PNG", optimize=True)


def _highlighted(differs: Array) -> Picture:
    """A pixel is lit if any that it stands for differs, so that a thin edge stays visible."""
    full = Image.fromarray(differs.astype(np.float32))
    lit = np.asarray(full.resize(_fitted(full.size), Image.Resampling.BOX)) > 0
    image = Image.fromarray(lit.astype(np.uint8))
    image.putpalette(bytes.fromhex(f"000000{_DIFFERENT[1:]}"))
    return _picture(image, format="PNG", optimize=True, transparency=0)


def _fitted(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(SIDE / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _picture(image: Image.Image, **settings: Any) -> Picture:
    file = io.BytesIO()
    image.save(file, **settings)
    data = base64.b64encode(file.getvalue()).decode()
    return Picture(data=data, width=image.width, height=image.height)
