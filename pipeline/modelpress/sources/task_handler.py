"""What a task does: from raw samples to inputs, and from outputs to results and metrics."""

import copy
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from modelpress.errors import InputError, StageError, describe
from modelpress.host.metrics import Metric
from modelpress.host.registry import implementation, registry
from modelpress.host.tasks import Task
from modelpress.ir.graph import Graph
from modelpress.ir.types import Array
from modelpress.serving.decoding import Decoding, Runner
from modelpress.serving.specs import Preprocess
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.model import Model
from modelpress.sources.output_sets import OutputSets
from modelpress.sources.samples import Batch
from modelpress.sources.tally import Rows
from modelpress.sources.task_choice import chosen_task, fallback_task, metrics_of


@dataclass(frozen=True)
class MaskClasses:
    """What the pixels of a labelled mask may hold."""

    count: int | None
    """How many classes the model has, if that is known."""
    ignored: int | None = 255
    """The label of pixels to leave out."""
    is_assumed: bool = True
    """Whether `ignored` is only the default, so that 255 may yet be a binary mask's foreground."""


class TaskHandler:
    """A task, applied to one model. Override what differs from the defaults.

    It holds what describes the model, and not its weights. Import torch only within `losses`.
    """

    sets: OutputSets | None = None
    """How to compare the outputs, if their rows have no fixed order or count."""
    takes_tensors: bool = False
    """Whether a data set's tensors are ready inputs, although the task has its own `prepare`."""
    batch_size: int | None = None
    """How many samples the stages take at a time, if the model's batch is dynamic. A task with
    `decoding` takes one. Default: as each stage likes."""
    decoding: Decoding | None = None
    """For a model that writes one token at a time. Targets then give its builds a cache."""
    result_metrics: Collection[str] = ()
    """Those of `metrics` that `evaluate` measures on what `generate` gives, and not on `rows`. Each
    gets `Rows` of one sample, with the two results in arrays of objects."""

    def __init__(self, task: Task, options: Any, model: AbstractModel) -> None:
        self.task = task
        """The declaration."""
        self.options = options
        """An instance of `task.options`."""
        self.inputs = model.inputs
        """The model's, as `TensorSpec`."""
        self.dims = model.dims
        """The size at which each dynamic dimension is captured."""
        self.labels = model.labels
        """The class names, if the model has any."""
        self.metrics: Mapping[str, Metric] = metrics_of(task)
        """The task's metrics that may apply, by name."""
        self.fidelity = self.metrics[task.fidelity]
        """The metric that says, without labels, whether a build has kept its job."""
        self.output = 0
        """The position of the output that `rows` reads."""
        self.preprocess = model.preprocess
        """The model's settings for images, or the user's function that stands for `prepare`.
        If the handler completes the settings, the model and its builds take them over."""
        self.tokenize = model.tokenize
        """The model's, if it takes texts. A `Tokenizer` also gives offsets."""

    def check_outputs(self, outputs: Sequence[Array]) -> list[str]:
        """Raise `InputError` if the task cannot read the model's outputs, or return any warnings.

        It is called once, when the model is opened. If it replaces `options` with a copy that
        states what the outputs or the class names show, every stage and build gets that.
        """
        return []

    def checked_mapping(
        self, label: Mapping[str, Array], outputs: Sequence[Array], where: str
    ) -> Mapping[str, Array]:
        """One sample's label of the kind `mapping`, or an `InputError` that starts with `where`.

        `outputs` are the model's for some input.
        """
        return label

    def read(self, item: Any) -> Any:
        """From one input of `predict` to a raw sample.

        By default a model with a tokenizer takes a text or a pair of them, and one with an input
        of four axes takes an image: a path, bytes or a PIL image. Others take what they are given.
        """
        if self.tokenize is not None:
            parts = tuple(item) if isinstance(item, tuple | list) else (item,)
            counts = (2,) if self.task.takes_pairs else (1, 2)
            if len(parts) in counts and all(isinstance(part, str) for part in parts):
                return parts if len(parts) == 2 else parts[0]
            wanted = "" if self.task.takes_pairs else "a text or "
            raise InputError(f"the model takes {wanted}a tuple of two texts, not {item!r:.60}.")
        if not self.inputs or len(self.inputs[0].shape) != 4:
            return item
        from PIL import Image  # A packaged text model has no Pillow.

        from modelpress.serving.image_reading import read_image

        if isinstance(item, str | os.PathLike | bytes | Image.Image):
            return read_image(item if isinstance(item, bytes | Image.Image) else Path(item))
        raise InputError(
            f"the model takes an image as a path, bytes or a PIL image, not {type(item).__name__}. "
            "To give it ready tensors, call the build itself."
        )

    def prepare(self, raw: Sequence[Any]) -> list[Array]:
        """From raw samples to a batch for each input. A `model.preprocess` function replaces it.

        By default, RGB images go through the model's settings, and texts through its tokenizer.
        """
        if isinstance(raw[0], str | tuple):
            if self.tokenize is None:
                raise InputError(
                    "the model has no tokenizer. Save one in its folder, or give model.preprocess "
                    "as file.py:function, from a text to the inputs."
                )
            return list(self.tokenize(raw))
        from modelpress.serving.image_transform import ImageTransform

        settings = self.preprocess if isinstance(self.preprocess, Preprocess) else Preprocess()
        return [np.stack(list(map(ImageTransform(self, settings), raw)))]

    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]:
        """One result of plain data for each raw sample. By default, its row of the first output.

        An image in `raw` may be a `Photo`, so read only its `size`.
        """
        return outputs[0][: len(raw)].tolist()

    @property
    def generates(self) -> bool:
        """Whether it overrides `generate`."""
        return type(self).generate is not TaskHandler.generate

    def generate(self, runner: Runner, raw: Any) -> Any:
        """One raw sample's result. Override it if that takes several calls of the model, and
        `predict` then uses it in place of `prepare` and `decode`."""
        return self.decode(runner(*self.prepare([raw])), [raw])[0]

    def stream(self, runner: Runner, raw: Any) -> Iterator[Any]:
        """The result in pieces, as they come."""
        raise InputError(f"the task '{self.task.name}' gives whole results. Use `predict`.")

    def is_one(self, inputs: Any) -> bool:
        """Whether what `predict` was given is one input, and not a list of them."""
        is_pair = isinstance(inputs, tuple) and self.tokenize is not None
        return is_pair or not isinstance(inputs, list | tuple | Iterator)

    def answer_tokens(self, runner: Runner, inputs: Sequence[Array]) -> list[int]:
        """For an encoder-decoder: its first tokens, and those that greedy decoding adds."""
        raise NotImplementedError

    def forced_tokens(self, source: Runner, batch: Batch) -> list[int]:
        """The decoder's tokens in a sample that stages compare on. Default: the source's answer."""
        return self.answer_tokens(source, batch.inputs)

    def shown_result(self, runner: Runner, raw: Any) -> tuple[Any, Any]:
        """For `evaluate`, in a task that generates: a sample as the report shows it, and its
        result."""
        return raw, self.generate(runner, raw)

    def timings(self, runner: Runner, raw: Any) -> Mapping[str, float]:
        """For `benchmark`: one measurement of the metrics that declare `timed_by_task`."""
        return {}

    def made_up_items(self) -> Sequence[Any]:
        """Inputs of `predict` that reach all its code, for trying a packaged build. Default: a text
        or an image, whichever the model takes."""
        return ()

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """A build's and the source's outputs as the metrics take them, or None if there are none.

        By default, one output without the batch's filler. A `StageError` makes the build miss.
        """
        wanted = source[self.output]
        if len(outputs) != len(source) or outputs[self.output].shape != wanted.shape:
            raise StageError("its output has another shape than the source's.")
        actual, wanted = np.atleast_1d(outputs[self.output].astype(wanted.dtype), wanted)
        size = len(batch.inputs[0])
        if len(wanted) != size:  # Its first axis is not the batch.
            return Rows(actual, wanted, None, np.zeros(len(wanted), int)) if len(wanted) else None
        count = size - batch.filler
        labels = None if batch.labels is None else batch.labels[:count]
        return Rows(actual[:count], wanted[:count], labels, np.arange(count))

    def for_evaluation(
        self,
        graph: Graph,
        examples: Sequence[tuple[Batch, Sequence[Array]]],
        output: int | None,
        class_axis: int | None,
    ) -> Self:
        """A copy that follows `evaluate`'s options. `examples` have the source's outputs."""
        chosen = copy.copy(self)
        chosen.output, chosen.metrics = output or 0, {} if output is None else self.metrics
        return chosen

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        """Which of `metrics` to report. Warn of why any is left out.

        `source` has the source's figures, and NaN for each function of the user's.
        """
        return self.metrics.keys()

    def unmet_need(self, metric: str, graph: Graph, outputs: Sequence[Array]) -> str | None:
        """What the graph lacks for a budget on this metric to mean something, if anything."""
        return None

    def fidelity_applies(
        self, graph: Graph, examples: Sequence[tuple[Batch, Sequence[Array]]]
    ) -> bool:
        """Whether `fidelity` is sure to notice harm to this model, so that its `budget` can hold.

        `examples` have the source's outputs.
        """
        return self.unmet_need(self.fidelity.name, graph, examples[0][1]) is None

    def mask_classes(self, outputs: Sequence[Array]) -> MaskClasses:
        """For a task whose labels are masks. `outputs` are the source's, for made-up inputs."""
        return MaskClasses(len(self.labels) if self.labels else None)

    def training_labels(self, batch: Batch) -> Array | None:
        """The batch's labels as `losses` takes them. `distill` trains only on numbers."""
        return batch.labels

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        """Two differentiable functions of torch tensors for `distill`, given one batch as example.

        The first is `fidelity` as a loss: from the student's and the source's outputs, a loss by
        position for each output that it covers. The others are matched by squared error. The second
        gives a loss from the student's outputs and the labels. `options` are the stage's.
        If the first has a parameter `inputs`, it also gets the batch's, as to leave out padding.
        """
        return None, None

    def infidelity(self, figures: Mapping[str, float]) -> float:
        """How far `fidelity` is from perfect, among a tally's values. 0 if it did not apply."""
        perfect = self.fidelity.perfect or 0.0
        return self.fidelity.worsening(perfect, figures.get(self.fidelity.name, perfect))

    def other_metrics(self, names: Iterable[str]) -> list[Metric]:
        """The named metrics that the task does not list. Those of other tasks are refused."""
        own = (*self.task.metrics, self.task.fidelity)
        declared = registry().names(Metric)  # A drop comes with its metric.
        asked = dict.fromkeys(x if x in declared else x.removesuffix("_drop") for x in names)
        others = [name for name in asked if name not in own]
        for task in registry().declared(Task):
            if taken := [name for name in others if name in (*task.metrics, task.fidelity)]:
                raise InputError(
                    f"'{taken[0]}' is a metric of the task '{task.name}', and the model's task is "
                    f"'{self.task.name}'. Set model.task, or use one of: {', '.join(own)}."
                )
        return [registry().find(Metric, name) for name in others]


def task_of(model: AbstractModel | None) -> TaskHandler:
    """The model's task, ready for use. Without one, it is the task that declares `fallback`."""
    model = model or Model(None)
    entry = chosen_task(model.task) or fallback_task()
    task = registry().find(Task, entry.uses)
    try:
        handler = implementation(task.handler)(task, entry.options, model)
    except Exception as error:  # A plugin's code may raise anything.
        raise InputError(
            f"the task '{task.name}' of the plugin {registry().owner(task)} cannot start its "
            f"handler '{task.handler}': {describe(error)}"
        ) from error
    if not isinstance(handler, TaskHandler):
        raise InputError(f"the task '{task.name}' needs a handler that extends TaskHandler.")
    return handler
