"""Where a photo lies in the model's input, and which cells of a map its pixels fall on."""

from typing import NamedTuple

import numpy as np

from modelpress.api import Array, ImageTransform, Preprocess

Size = tuple[int, int]
"""A height and a width."""


class Span(NamedTuple):
    """A photo along one axis, in the input's pixels. A crop makes it reach past the edges."""

    start: int
    length: int
    side: int
    """The input's."""

    def seen(self, pixels: int) -> slice:
        """Those of the photo's pixels whose centres lie in the input."""
        first, end = np.searchsorted(self._centres(pixels), [0, self.side])
        return slice(int(first), int(end))

    def positions(self, pixels: int, cells: int) -> Array:
        """For each pixel that is seen, its centre among a map's cells, clear of any padding."""
        first = max(self.start, 0) * cells // self.side
        last = -(-min(self.start + self.length, self.side) * cells // self.side) - 1
        centres = self._centres(pixels)[self.seen(pixels)]
        return np.clip(centres * cells / self.side - 0.5, first, last)

    def sources(self, pixels: int) -> Array:
        """For each of the input's pixels, the photo's that it shows, or -1 for padding."""
        found = np.floor((np.arange(self.side) + 0.5 - self.start) * pixels / self.length)
        return np.where((found >= 0) & (found < pixels), found, -1).astype(np.intp)

    def _centres(self, pixels: int) -> Array:
        return self.start + (np.arange(pixels) + 0.5) * self.length / pixels


class Frame(NamedTuple):
    down: Span
    across: Span

    @classmethod
    def filling(cls, sides: Size) -> "Frame":
        return cls(Span(0, sides[0], sides[0]), Span(0, sides[1], sides[1]))

    @classmethod
    def of_photo(cls, transform: ImageTransform, width: int, height: int) -> "Frame":
        left, top, width, height = transform.placement(width, height)
        if transform.size_varies:  # The input is then the resized photo.
            return cls.filling((height, width))
        return cls(Span(top, height, transform.size[0]), Span(left, width, transform.size[1]))

    def seen(self, size: Size) -> tuple[slice, slice]:
        return self.down.seen(size[0]), self.across.seen(size[1])

    def as_input(self, mask: Array, padding: int) -> Array:
        """A photo's mask, resized and placed as the photo was."""
        rows, columns = self.down.sources(mask.shape[0]), self.across.sources(mask.shape[1])
        placed = mask[np.ix_(rows, columns)].astype(np.int32)
        placed[rows < 0] = placed[:, columns < 0] = padding
        return placed


def whole_frame(transform: ImageTransform) -> Preprocess:
    """Its settings. The usual default for `resize` crops, and this one follows `fit`."""
    settings = transform.settings
    if settings.resize or settings.fit not in ("stretch", "contain"):
        return settings
    return settings.model_copy(update={"resize": transform.size})
