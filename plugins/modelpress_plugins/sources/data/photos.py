"""Samples for a recipe that names no images: crops of the photos that scikit-image installs.

Only its files are read; it is never imported. The other dependencies ship three photos in all.
"""

import hashlib
import math
import random
from importlib import metadata
from pathlib import Path

from PIL import Image

from modelpress.api import InputError, read_image
from modelpress_plugins.sources.data.preprocessing import ImagePreprocessing
from modelpress_plugins.sources.data.samples import ListedSamples

_SCENES = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
_OTHERS = ("camera.png", "coins.png", "brick.png", "grass.png", "ihc.png", "retina.jpg")
# Everyday scenes in colour are most like what models are given, so they are used twice as often.
_ROTATION = (*_SCENES, *_OTHERS, *_SCENES, "hubble_deep_field.jpg")
_NOTE = (
    "data.path is not set, so the samples are crops of scikit-image's photos. They serve for "
    "calibration and for comparing builds with the source; accuracy needs labelled images."
)


class PhotoCrops(ListedSamples):
    stand_in = True

    def __init__(self, count: int, preprocessing: ImagePreprocessing) -> None:
        folder = Path(str(metadata.distribution("scikit-image").locate_file("skimage/data")))
        paths = {name: folder / name for name in _ROTATION}
        if missing := [path for path in paths.values() if not path.is_file()]:
            raise InputError(f"scikit-image lacks {missing[0]}. Set data.path to your own images.")
        self._photos = {name: read_image(path) for name, path in paths.items()}
        self._hashes = {n: hashlib.sha256(p.read_bytes()).hexdigest() for n, p in paths.items()}
        self._preprocessing = preprocessing
        super().__init__(
            range(count), preprocessing.reader(self._read), notes=(_NOTE, *preprocessing.notes)
        )

    def _read(self, index: int) -> tuple[Image.Image, str]:
        name, box = self._crop(index)
        return self._photos[name].crop(box), f"a crop of {name}"

    def digest(self, index: int) -> str:
        name, box = self._crop(index)
        facts = f"{self._hashes[name]}{box}{self._preprocessing.digest}"
        return hashlib.sha256(facts.encode()).hexdigest()

    def identity(self, index: int) -> str:
        return self.digest(index)

    def _crop(self, index: int) -> tuple[str, tuple[int, int, int, int]]:
        name = _ROTATION[index % len(_ROTATION)]
        width, height = self._photos[name].size
        draw = random.Random(int(index))
        side = min(width, height) * math.sqrt(draw.uniform(0.15, 0.9))
        stretch = draw.uniform(0.87, 1.15)
        across, down = min(int(side * stretch), width), min(int(side / stretch), height)
        left, top = int(draw.uniform(0, width - across)), int(draw.uniform(0, height - down))
        return name, (left, top, left + across, top + down)
