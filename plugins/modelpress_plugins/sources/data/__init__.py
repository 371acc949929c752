"""Where samples come from: images, a table of text, arrays or a Python function."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, PositiveInt, StrictInt, model_validator

from modelpress.api import Code, DataSource, Options, RecipePath, hookimpl
from modelpress_plugins.sources.data.span_options import SPAN_SOURCES


def _by_name(value: Any) -> Any:
    if isinstance(value, list):
        if len(set(map(str, value))) < len(value):
            raise ValueError("a name occurs twice in the list")
        return {str(name): index for index, name in enumerate(value)}
    # YAML reads a folder called 7 as a number.
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else value


class ClassOptions(Options):
    classes: Annotated[dict[str, StrictInt | str], BeforeValidator(_by_name)] = {}  # noqa: RUF012
    """The model's class index (or class name) for each folder name or label in the data."""
    labelled: bool = True
    """Set it to false to ignore the class folders or the label column."""


class ImagesOptions(ClassOptions):
    path: RecipePath | None = None
    """A folder of images, or of class folders. Default: crops of scikit-image's photos."""
    skip_corrupt: bool = False
    """Leave out unreadable images, and report them, instead of stopping."""
    crops: PositiveInt = 300
    """How many crops to make when there is no `path`."""


class MasksOptions(Options):
    path: RecipePath
    """A folder of images."""
    masks: RecipePath
    """A folder with a mask for each image, of the same name and size."""
    suffix: str | None = None
    """What a mask's name adds to its image's. Default: nothing, `_mask`, `_label` and the like."""
    classes: Annotated[dict[str, StrictInt | str | None], BeforeValidator(_by_name)] = {}  # noqa: RUF012
    """The model's class index (or class name) for each value or colour in the masks. `null` marks
    pixels to ignore."""
    reduce_labels: bool = False
    """Ignore the value 0 and count the classes from 1, as ADE20K's masks do."""
    threshold: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """For black and white masks with soft edges: the grey level above which a pixel has class 1."""
    skip_missing: bool = False
    """Leave out the images that have no mask, and report them, instead of stopping."""

    @model_validator(mode="after")
    def _one_way_to_classes(self) -> Self:
        if bool(self.classes) + self.reduce_labels + (self.threshold is not None) > 1:
            raise ValueError("give only one of classes, reduce_labels and threshold")
        return self


class CocoOptions(ClassOptions):
    path: RecipePath | None = None
    """An annotation file in COCO's format, or a folder with one. A folder without one is read as
    `images` reads it. Default: 32 crops of scikit-image's photos."""
    images: RecipePath | None = None
    """The folder that its file names start from. Default: looked for beside it."""


class YoloOptions(ClassOptions):
    path: RecipePath
    """A YOLO `data.yaml`, or the folder that holds it."""
    split: str = "val"
    """Which of its sets to read."""


class TextOptions(ClassOptions):
    path: RecipePath
    """A CSV file with a header, or JSON Lines (`.jsonl`, `.ndjson`, `.json`). For `text-generation`
    also running text: a `.txt` or `.md` file, or a folder of them."""
    text_column: str | None = None
    """Default: the column called text or sentence, or the only one besides the label."""
    pair_column: str | None = None
    """The second text, for a model that compares two. For `text-ranking`, the passage."""
    label_column: str | None = None
    """Default: the column called label, labels, class or target, if there is one."""
    encoding: str = "utf-8-sig"
    """For a file that is not UTF-8: `cp1252`, `utf-16` and so on."""
    quoted: bool | None = None
    """Whether quotation marks enclose cells, or are just text. Default: as the file shows."""
    limit: PositiveInt | None = None
    """For `text-generation`: take only the first so many samples."""


class ArraysOptions(Options):
    path: RecipePath
    """An `.npz` file with an array for each input, by name, and optionally `labels`."""


class PythonOptions(Options):
    factory: Code
    """`file.py:function` or `module:function`, which returns a data set or any iterable."""
    args: dict[str, JsonValue] = {}  # noqa: RUF012 - pydantic copies defaults
    """Keyword arguments for the function."""
    limit: PositiveInt | None = None
    """Take only the first so many samples."""


@hookimpl
def modelpress_data_sources() -> list[DataSource]:
    return [
        DataSource(
            name="images",
            summary="A folder of images, labelled by their subfolders.",
            load="modelpress_plugins.sources.data.images:load",
            options=ImagesOptions,
            packages=("pillow", "scikit-image"),
        ),
        DataSource(
            name="masks",
            summary="A folder of images, and one of their segmentation masks.",
            load="modelpress_plugins.sources.data.masks:load",
            options=MasksOptions,
            packages=("pillow",),
        ),
        DataSource(
            name="coco",
            summary="Images with boxes, from a COCO annotation file.",
            load="modelpress_plugins.sources.data.coco:load",
            options=CocoOptions,
            packages=("pillow",),
        ),
        DataSource(
            name="yolo",
            summary="Images with boxes, from a YOLO data.yaml and its label files.",
            load="modelpress_plugins.sources.data.yolo:load",
            options=YoloOptions,
            packages=("pillow",),
        ),
        DataSource(
            name="text",
            summary="Sentences and labels in CSV or JSON Lines, or running text.",
            load="modelpress_plugins.sources.data.text_formats:load",
            options=TextOptions,
        ),
        *SPAN_SOURCES,
        DataSource(
            name="arrays",
            summary="Ready model inputs in an .npz file.",
            load="modelpress_plugins.sources.data.arrays:load",
            options=ArraysOptions,
        ),
        DataSource(
            name="python",
            summary="The samples that a function of yours returns.",
            load="modelpress_plugins.sources.data.python:load",
            options=PythonOptions,
        ),
    ]
