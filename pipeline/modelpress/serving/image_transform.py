"""From a decoded image to a model's input, pixel for pixel as timm and transformers do it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from PIL import Image

from modelpress.errors import InputError
from modelpress.serving.specs import Array, Preprocess, TensorSpec

_MODES = {1: "L", 3: "RGB"}


class TakesInputs(Protocol):
    """A model, or a build's `BuildInfo`."""

    @property
    def inputs(self) -> Sequence[TensorSpec]: ...

    @property
    def dims(self) -> Mapping[str, int]: ...


class ImageTransform:
    """Applies `settings` to an RGB image, giving one sample of the model's input."""

    def __init__(self, model: TakesInputs, settings: Preprocess) -> None:
        shape, self.dtype = model.inputs[0].shape, model.inputs[0].dtype
        self.settings = settings
        """The `Preprocess` that it applies."""
        if (
            len(model.inputs) > 1
            or len(shape) != 4
            or not (shape[1] in _MODES or shape[3] in _MODES)
            or not self.dtype.startswith(("float", "uint8"))
        ):
            found = ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in model.inputs)
            raise InputError(
                f"images need one input of the shape [batch, 1 or 3, height, width], but the "
                f"model takes {found}. Correct model.inputs, or give model.preprocess as "
                "file.py:function, from an image to the inputs."
            )
        self.channels_first = shape[1] in _MODES
        """Whether a sample is [channels, height, width], and not [height, width, channels]."""
        channels, *sides = shape[1:] if self.channels_first else (shape[3], *shape[1:3])
        self.mode = _MODES[int(channels or 0)]
        """Pillow's name for the model's channels: `L` or `RGB`."""
        captured = [dim if isinstance(dim, int) else model.dims[str(dim)] for dim in sides]
        self.size = _pair(settings.crop) if settings.crop else (captured[0], captured[1])
        """The height and width of a sample, unless `size_varies`."""
        self.size_varies = (
            settings.fit == "keep"
            and settings.crop is None
            and not any(isinstance(dim, int) for dim in sides)
        )
        """Whether each sample has the size of its own resized image."""
        if settings.fit == "keep" and isinstance(settings.resize, tuple):
            raise InputError(
                "model.preprocess has `fit: keep`, whose `resize` is the shorter side. Give one "
                "number, or another `fit`."
            )
        if any(isinstance(d, int) and d != side for d, side in zip(sides, self.size, strict=True)):
            raise InputError(
                f"model.preprocess crops to {list(self.size)}, but the model's input is "
                f"{sides}. Make model.preprocess.crop and model.inputs agree."
            )
        for name, values in (("mean", settings.mean), ("std", settings.std)):
            if len(values) not in (1, channels):
                raise InputError(
                    f"model.preprocess.{name} has {len(values)} values, and the model takes "
                    f"{channels} channel(s). Give one for each, or one for all."
                )
        if self.dtype == "uint8" and (any(settings.mean) or set(settings.std) != {1}):
            raise InputError(
                "a uint8 input takes pixels as they are. Remove mean and std from model.preprocess."
            )

    def __call__(self, image: Image.Image) -> Array:
        """One sample, without a batch axis, in the dtype of the model's input."""
        image = self._resize_and_crop(image if image.mode == self.mode else image.convert("L"))
        pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()
        if self.dtype != "uint8":
            mean, std = (
                np.array(values, np.float32).reshape(-1, 1, 1)
                for values in (self.settings.mean, self.settings.std)
            )
            pixels = (pixels / np.float32(255) - mean) / std
        pixels = pixels if self.channels_first else pixels.transpose(1, 2, 0)
        return np.ascontiguousarray(pixels, self.dtype)

    @property
    def adds_border(self) -> bool:
        """Whether the resize is smaller than the crop."""
        height, width = _pair(self.settings.resize or self.size)
        return self.settings.fit != "keep" and (height < self.size[0] or width < self.size[1])

    @property
    def crops(self) -> bool:
        """Whether a photo of some shape loses its edges."""
        places = (self.placement(*shape) for shape in ((1000, 1000), (3000, 1000), (1000, 3000)))
        height, width = self.size
        return not self.size_varies and any(w > width or h > height for _, _, w, h in places)

    def placement(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Where an image of this size lies in its sample: left, top, width and height, in the
        sample's pixels. A crop makes it reach past the edges."""
        if self.settings.fit == "keep":
            return 0, 0, *self._whole(height, width)[::-1]
        height, width = self._resized(height, width)
        return (
            -self._margin(width, self.size[1]),
            -self._margin(height, self.size[0]),
            width,
            height,
        )

    def _resize_and_crop(self, image: Image.Image) -> Image.Image:
        resampling = Image.Resampling[self.settings.interpolation.upper()]
        left, top, width, height = self.placement(*image.size)
        left, top = -left, -top
        if self.size_varies:
            return image.resize((width, height), resampling)
        if max(height, width) < 50 * max(self.size):
            part, corner = image.resize((width, height), resampling), (-left, -top)
        else:
            # A thin strip would grow to gigabytes, so only the part that is kept is resized.
            x0, x1 = max(left, 0), min(left + self.size[1], width)
            y0, y1 = max(top, 0), min(top + self.size[0], height)
            across = x0 * image.width / width, x1 * image.width / width
            down = y0 * image.height / height, y1 * image.height / height
            box = across[0], down[0], across[1], down[1]
            part, corner = image.resize((x1 - x0, y1 - y0), resampling, box), (x0 - left, y0 - top)
        canvas = Image.new(self.mode, (self.size[1], self.size[0]), self._padding())
        canvas.paste(part, corner)
        return canvas

    def _whole(self, height: int, width: int) -> tuple[int, int]:
        """The size for `keep`, rounded as transformers rounds it."""
        short, long = sorted((height, width))
        resize, step = self.settings.resize, self.settings.size_multiple or 1
        shorter: float = resize if isinstance(resize, int) else short
        if (longest := self.settings.longest_side) and long / short * shorter > longest:
            shorter = longest * short / long
        if round(shorter) != short:
            short, long = round(shorter), int(shorter * long / short)
        height, width = (short, long) if height <= width else (long, short)
        if not self.size_varies:
            shrink = max(height / self.size[0], width / self.size[1], 1)
            height, width = round(height / shrink), round(width / shrink)
        return max(height // step, 1) * step, max(width // step, 1) * step

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        resize, fit = self.settings.resize, self.settings.fit
        if not isinstance(resize, tuple):
            cover = _pair(resize or self.size)
            if cover[0] * width >= cover[1] * height:
                return cover[0], cover[0] * width // height
            return cover[1] * height // width, cover[1]
        if fit == "stretch":
            return resize
        shrink = (min if fit == "cover" else max)(height / resize[0], width / resize[1])
        return max(round(height / shrink), 1), max(round(width / shrink), 1)

    def _margin(self, side: int, crop: int) -> int:
        """Where a centred crop starts. Below zero, the image is padded."""
        if side < crop:
            return -((crop - side) // 2)
        return (
            (side - crop) // 2 if self.settings.crop_offset == "down" else round((side - crop) / 2)
        )

    def _padding(self) -> tuple[int, ...]:
        if self.settings.padding is not None:
            return (self.settings.padding,) * len(self.mode)
        colour = self.settings.mean if self.settings.fit in ("contain", "keep") else 0
        return tuple(round(255 * level) for level in np.broadcast_to(colour, len(self.mode)))


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
