"""Segmentation's `TaskHandler`."""

import contextlib
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    Code,
    Graph,
    ImageTransform,
    InputError,
    MaskClasses,
    Model,
    Preprocess,
    Rows,
    StageError,
    Task,
    TaskHandler,
    task_of,
)
from modelpress_plugins.tasks.segmentation.framing import Frame, Size, whole_frame
from modelpress_plugins.tasks.segmentation.maps import MapOutput, are_between_0_and_1, input_sides

USUAL_IGNORE_LABEL = 255
LEFT_OUT = -100
LOW_MIOU = 10

_KEEP_THE_FRAME = (
    "To keep the whole frame, remove model.preprocess.resize, and set `fit` to stretch or contain."
)
_CROPS = (
    "model.preprocess crops photos, so the pixels that are cut off get no class and are not "
    f"measured. {_KEEP_THE_FRAME}"
)
_UNKNOWN_LEVELS = (
    "the model's preprocessing is not known, so photos are only resized and scaled to 0..1. If it "
    "was trained with a mean and std, give them in model.preprocess."
)
_UNKNOWN_FRAME = (
    "it is not known where the model.preprocess function puts the photo in the input. Give "
    "settings instead or, if it stretches the whole photo, set `stretches: true` in model.task."
)


class Segmentation(TaskHandler):
    _at_full_size = False
    """`evaluate` compares masks at the photos' size. Stages that only compare a graph with its
    source, and do so many times, use the size of the previews."""

    def __init__(self, task: Task, options: Any, model: AbstractModel) -> None:
        super().__init__(task, options, model)
        self._has_settings = self.preprocess is not None
        self._transform: ImageTransform | None = None
        if not isinstance(self.preprocess, Code):
            # A model that takes no photos still takes tensors. `prepare` says why it takes none.
            with contextlib.suppress(InputError):
                usual = ImageTransform(self, self.preprocess or Preprocess())
                self.preprocess = whole_frame(usual)
                self._transform = ImageTransform(self, self.preprocess)

    def check_outputs(self, outputs: Sequence[Array]) -> list[str]:
        self.mask_classes(outputs)
        if self._transform is None:
            return []
        if not self._has_settings and self._transform.dtype != "uint8":
            return [_UNKNOWN_LEVELS]
        return [_CROPS] if self._transform.crops else []

    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]:
        shape = self._input_shape()
        layout = MapOutput(outputs[self.output], shape, self.options)
        dtype, masks = _dtype(layout.class_count(self.labels)), []
        for sample, image in zip(outputs[self.output][: len(raw)], raw, strict=True):
            if (frame := self._frame(image, shape)) is None:
                raise InputError(f"no mask can be laid over the photo: {_UNKNOWN_FRAME}")
            size = image.size[1], image.size[0]
            mask = layout.mask(sample, frame, size, dtype)
            if mask.shape != size:
                unseen = 255 if dtype is np.uint8 else -1
                warnings.warn(
                    f"the recipe's model.preprocess crops photos, and the pixels that are cut off "
                    f"get the class {unseen}. {_KEEP_THE_FRAME}",
                    RuntimeWarning,
                    stacklevel=4,
                )
                seen, mask = mask, np.full(size, unseen, dtype)
                mask[frame.seen(size)] = seen
            masks.append(mask)
        return masks

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """A row for each sample, with the masks of as much of its photo as the model saw."""
        if not self.metrics:
            return super().rows(batch, outputs, source)
        wanted, shape = source[self.output], batch.inputs[0].shape
        if len(outputs) != len(source) or outputs[self.output].shape != wanted.shape:
            raise StageError("its output has another shape than the source's.")
        layout = MapOutput(wanted, shape, self.options)
        classes = layout.class_count(self.labels)
        ignored, dtype, count = self._ignored(classes), _dtype(classes), shape[0] - batch.filler
        found, expected, labels = (np.empty(count, object) for _ in range(3))
        has_labels = batch.labels is not None
        for index in range(count):
            photo = None if batch.raw is None else batch.raw[index]
            frame = self._frame(photo, shape)
            has_labels = has_labels and frame is not None
            if has_labels and frame and batch.labels is not None:
                size = batch.labels[index].shape
                labels[index] = _without(ignored, batch.labels[index][frame.seen(size)])
            else:
                size = self._size(photo if frame else None, shape)
            frame = frame or Frame.filling(input_sides(shape))
            expected[index] = layout.mask(wanted[index], frame, size, dtype)
            try:
                found[index] = layout.mask(outputs[self.output][index], frame, size, dtype)
            except InputError as error:
                raise StageError("it gives class indices that the source does not have.") from error
        return Rows(found, expected, labels if has_labels else None, np.arange(count))

    def for_evaluation(
        self,
        graph: Graph,
        examples: Sequence[tuple[Batch, Sequence[Array]]],
        output: int | None,
        class_axis: int | None,
    ) -> Any:
        """`class_axis` asks for each position to count as a sample, as it does without a task."""
        if class_axis is not None:
            plain = task_of(Model(None, self.inputs, self.dims, labels=self.labels))
            return plain.for_evaluation(graph, examples, output, class_axis)
        chosen = super().for_evaluation(graph, examples, output, class_axis)
        chosen._at_full_size = True
        if not examples[0][0].raw:
            chosen._transform = None  # Tensors come ready, and nothing crops them.
        return chosen

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        if self._transform and self._transform.crops:
            warn(_CROPS)
        if "miou" in self.metrics and "miou" not in source:
            if not labelled:
                warn("miou needs labelled samples, such as those of the data source `masks`.")
            elif isinstance(self.preprocess, Code) and not self.options.stretches:
                warn(f"miou is not measured: {_UNKNOWN_FRAME}")
            else:
                warn("miou is not measured: every labelled pixel is one to ignore.")
        if source.get("miou", LOW_MIOU) < LOW_MIOU:
            warn(
                f"the source's mIoU is only {source['miou']:.3g}%, so miou_drop shows little. "
                "Check the preprocessing, and that the masks number the classes as the model does: "
                "those of ADE20K need data.reduce_labels."
            )
        return self.metrics.keys()

    def mask_classes(self, outputs: Sequence[Array]) -> MaskClasses:
        layout = MapOutput(outputs[self.output], self._input_shape(), self.options)
        count = layout.class_count(self.labels)
        return MaskClasses(count, self._ignored(count), self.options.ignore_label == "auto")

    def training_labels(self, batch: Batch) -> Array | None:
        """The masks, resized and placed as their photos were."""
        if batch.labels is None:
            return None
        shape, placed = batch.inputs[0].shape, []
        for mask, photo in zip(batch.labels, batch.raw or [None] * shape[0], strict=True):
            if (frame := self._frame(photo, shape)) is None:
                return None
            placed.append(frame.as_input(mask, LEFT_OUT))
        return np.stack(placed)

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        from modelpress_plugins.tasks.segmentation.losses import PixelLoss  # It imports torch.

        scores = source[0]
        layout = MapOutput(scores, self._input_shape(), self.options)
        if layout.are_indices:
            return None, None
        are_probabilities = are_between_0_and_1(scores) and (
            layout.channels == 1 or np.allclose(scores.sum(layout.axis), 1, atol=1e-3)
        )
        ignored = self._ignored(layout.class_count(self.labels))
        loss = PixelLoss(layout.axis, are_probabilities, options.temperature, ignored)
        if labels is not None and options.augment and options.label_weight:
            warn("distill's augment moves the images and not their masks, so those are left out.")
        has_labels = labels is not None and not options.augment
        return loss.divergence, loss.cross_entropy if has_labels else None

    def _input_shape(self) -> tuple[int, ...]:
        """As captured or, if photos are resized to another size, as that."""
        shape = [d if isinstance(d, int) else self.dims[str(d)] for d in self.inputs[0].shape]
        if self._transform:
            first = 2 if self._transform.channels_first else 1
            shape[first : first + 2] = self._transform.size
        return tuple(shape)

    def _frame(self, photo: Any, shape: Sequence[int]) -> Frame | None:
        """Without a photo, the input is the frame. None if the user's function has placed it."""
        if photo is not None and self._transform:
            return Frame.of_photo(self._transform, *photo.size)
        is_known = photo is None or self.options.stretches
        return Frame.filling(input_sides(shape)) if is_known else None

    def _size(self, photo: Any, shape: Sequence[int]) -> Size:
        if photo is None:
            return input_sides(shape)
        width, height = photo.size if self._at_full_size else photo.preview.size
        return height, width

    def _ignored(self, classes: int | None) -> int | None:
        if self.options.ignore_label != "auto":
            return self.options.ignore_label
        return USUAL_IGNORE_LABEL if (classes or 0) <= USUAL_IGNORE_LABEL else None


def _dtype(classes: int | None) -> type:
    return np.uint8 if classes and classes <= 255 else np.int32


def _without(ignored: int | None, mask: Array) -> Array:
    labels = mask.astype(np.int32)
    if ignored is not None:
        labels[labels == ignored] = LEFT_OUT
    return labels
