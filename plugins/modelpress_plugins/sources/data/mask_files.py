"""From a mask's file to a class for each pixel."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps

from modelpress.api import Array, InputError, MaskClasses, open_image, suggest
from modelpress_plugins.sources.data import MasksOptions
from modelpress_plugins.sources.data.mask_labels import LEFT_OUT, check_classes, distinct

_WHITES = (255, 65535)


class MaskReader:
    """A pixel's value is its grey level or palette index, unless `classes` names colours."""

    def __init__(
        self, options: MasksOptions, classes: MaskClasses, names: Sequence[str] | None
    ) -> None:
        self._options, self._classes = options, classes
        kinds = {not key.strip().isdecimal() for key in options.classes}
        if len(kinds) > 1:
            raise InputError("data.classes has both values and colours. Give only one kind.")
        self._by_colour = True in kinds
        self.table = {_value(key): _index(item, names) for key, item in options.classes.items()}
        """The class of each value."""
        check_classes(list(self.table.values()), classes, "data.classes", "Correct it.")

    def values(self, path: Path) -> Array:
        with open_image(path) as file:
            image, is_lossy = ImageOps.exif_transpose(file), file.format in ("JPEG", "MPO")
            has_levels = len(image.getbands()) == 1 or image.mode in ("LA", "PA")
            if self._options.threshold is not None and image.mode[0] not in "IF":
                image = image.convert("L")
            elif self._by_colour or not has_levels:
                image = image.convert("RGB")
            pixels = np.asarray(image)
        if self._options.threshold is not None:
            return (pixels > self._options.threshold).astype(np.uint8)
        if is_lossy:
            raise InputError(
                f"the mask {path} is a JPEG, which blurs its values. Export the masks as PNG or, "
                "for black and white ones, set data.threshold to 127."
            )
        if self._by_colour:
            return pixels.astype(np.int32) @ np.array([2**16, 2**8, 1], np.int32)
        if not has_levels and (pixels != pixels[..., :1]).any():
            colour = pixels[(pixels != pixels[..., :1]).any(2)][0].tobytes().hex()
            raise InputError(
                f"the mask {path} has colours, such as #{colour}. Give each colour's class in "
                f"data.classes, as in {{'#000000': 0, '#{colour}': 1}}."
            )
        levels = pixels if pixels.ndim == 2 else pixels[..., 0]
        if levels.dtype.kind == "f" and not (np.isfinite(levels) & (levels % 1 == 0)).all():
            raise InputError(f"the mask {path} has fractions. Set data.threshold, or correct it.")
        return levels.astype(np.uint8) if levels.dtype == bool else levels

    def learn(self, found: Mapping[Path, Sequence[int]], notes: list[str]) -> None:
        """Complete the table from the values in every mask, and check their classes."""
        options, classes = self._options, self._classes
        present = sorted({value for values in found.values() for value in values})
        marked = [value for value in present if value]
        is_plain = not (options.classes or options.reduce_labels)
        if is_plain and classes.is_assumed and len(marked) == 1 and marked[0] in _WHITES:
            if (classes.count or 2) > 2:
                raise InputError(
                    f"the masks in {options.masks} are black and white, and the model has "
                    f"{classes.count} classes. Say which is meant, as in data.classes: "
                    f"{{0: 0, {marked[0]}: 1}}."
                )
            self.table = {0: 0, marked[0]: 1}
        elif not options.classes:
            self.table = {value: self._class_of(value) for value in present}
        elif not self._by_colour and classes.ignored is not None:
            self.table.setdefault(classes.ignored, LEFT_OUT)
        for path, values in found.items():
            self._check(path, values)
        used = {self.table[value] for value in present} - {LEFT_OUT, classes.ignored}
        if not used:
            raise InputError(
                f"every pixel of the masks in {options.masks} is one to ignore. Check "
                "`ignore_label` in model.task, data.classes and data.reduce_labels."
            )
        if len(used) == 1:
            notes.append(f"the masks in {options.masks} have only the class {min(used)}.")
        white = [path for path, values in found.items() if 255 in values and 1 not in values]
        if white and is_plain and classes.count == 2 and classes.is_assumed and 1 in present:
            notes.append(
                f"{white[0]} has 255 and no 1, and other masks have 1, so 255 is ignored. If it is "
                "foreground, set data.threshold to 0."
            )

    def __call__(self, path: Path) -> Array:
        values = self.values(path)
        self._check(path, distinct(values))
        keys = np.array(sorted(self.table))
        indices = np.array([self.table[key] for key in keys], np.int32)
        return indices[np.searchsorted(keys, values)]

    def _class_of(self, value: int) -> int:
        if not self._options.reduce_labels:
            return value
        return LEFT_OUT if value in (0, self._classes.ignored) else value - 1

    def _check(self, path: Path, values: Sequence[int]) -> None:
        if unknown := [value for value in values if value not in self.table]:
            shown = f"colour #{unknown[0]:06x}" if self._by_colour else f"value {unknown[0]}"
            raise InputError(
                f"the mask {path} has the {shown}, which has no class. Add it to data.classes, "
                "with `null` to ignore it."
            )
        advice = "Give each value's class in data.classes."
        if self._classes.count == 2 and len(values) > 3:
            advice = "If it is black and white with soft edges, set data.threshold to 127."
        elif self._classes.count in values and not self._options.reduce_labels:
            advice += " If the classes count from 1, as in ADE20K, set data.reduce_labels."
        where = f"the mask {path}" + ", after reduce_labels," * self._options.reduce_labels
        check_classes([self.table[value] for value in values], self._classes, where, advice)


def _value(key: str) -> int:
    """A number, or a colour as `#rrggbb` or `r, g, b`."""
    if key.strip().isdecimal():
        return int(key)
    if re.fullmatch("#[0-9a-fA-F]{6}", key):
        return int(key[1:], 16)
    parts = re.split(r"[,\s]+", key.strip("()[] "))
    if len(parts) != 3 or not all(part.isdecimal() and int(part) < 256 for part in parts):
        raise InputError(
            f"'{key}' in data.classes is not a pixel's value. Write a number, or a colour as "
            "'#ff8000' or '255, 128, 0'."
        )
    return int.from_bytes(bytes(map(int, parts)))


def _index(item: int | str | None, names: Sequence[str] | None) -> int:
    if not isinstance(item, str):
        return LEFT_OUT if item is None else item
    if not names or item not in names:
        hint = suggest(item, names) if names else "Give model.labels, or the class's index."
        raise InputError(f"data.classes names '{item}', which is no class of the model. {hint}")
    return names.index(item)
