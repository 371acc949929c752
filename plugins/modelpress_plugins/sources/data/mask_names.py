"""Finding each image's mask by its name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from modelpress.api import InputError
from modelpress_plugins.sources.data import image_files

_MASK_SUFFIX = re.compile(
    r"[-_. ](masks?|labels?|seg|segmentation|gt|annotation|l|gtfine_labeltrainids)$"
)
_IMAGE_SUFFIX = re.compile(r"[-_. ](image|img|rgb|sat|leftimg8bit)$")


def separated(
    images: Sequence[Path], masks: Sequence[Path], folders: tuple[Path, Path], suffix: str | None
) -> tuple[list[Path], list[Path]]:
    """Each file as only one of the two, where one folder is the other or lies in it."""
    shared = set(images) & set(masks)
    if folders[0] != folders[1]:
        are_masks = shared if folders[1].is_relative_to(folders[0]) else set()
    else:
        are_masks = {path for path in shared if _without_suffix(_stem(path), suffix)}
        are_masks = are_masks or {path for path in shared if path.suffix.lower() == ".png"}
    are_images = shared - are_masks
    return [p for p in images if p not in are_masks], [p for p in masks if p not in are_images]


class MaskFinder:
    def __init__(self, masks: Sequence[Path], folder: Path, suffix: str | None) -> None:
        self._folder = folder
        self._exact: dict[str, list[Path]] = defaultdict(list)
        self._suffixed: dict[str, list[Path]] = defaultdict(list)
        for path in masks:
            if not suffix:
                self._exact[_stem(path)].append(path)
            if suffix != "" and (name := _without_suffix(_stem(path), suffix)):
                self._suffixed[name].append(path)

    def __call__(self, image: Path, folder: Path) -> Path | None:
        """The best match in the same subfolder or, failing that, in any."""
        names, parent = (_stem(image), _IMAGE_SUFFIX.sub("", _stem(image))), image.parent
        groups = [table.get(name, []) for name in names for table in (self._exact, self._suffixed)]
        beside = self._folder / parent.relative_to(folder)
        nearby = [[path for path in group if path.parent == beside] for group in groups]
        found = next(filter(None, [*nearby, *groups]), [])
        if len(found) > 1:
            raise InputError(
                f"both {found[0]} and {found[1]} could be the mask of {image}. Remove one, or "
                "choose with data.suffix."
            )
        return found[0] if found else None


def _stem(path: Path) -> str:
    """In lower case, and without either extension of `a.jpg.png`."""
    stem = Path(path.stem.lower())
    return stem.stem if stem.suffix in image_files.READABLE else stem.name


def _without_suffix(stem: str, suffix: str | None) -> str | None:
    rest = stem.removesuffix(suffix.lower()) if suffix else _MASK_SUFFIX.sub("", stem)
    return None if rest == stem else rest
