"""The `Task` declaration."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from modelpress.host.declarations import Declaration
from modelpress.options import Options

LabelKind: TypeAlias = Literal["class", "number", "text", "mapping", "mask"]


@dataclass(frozen=True, kw_only=True)
class Task(Declaration):
    """What a model's inputs and outputs mean. A recipe chooses one with `model.task`."""

    handler: str
    """`"module:Class"` of its `TaskHandler`, which prepares inputs and reads outputs."""
    label: LabelKind
    """What a sample's label is: a class index, one or more numbers, a string, a mapping such as one
    of `boxes` and `labels`, or a mask of class indices. The data sources check and convert labels
    accordingly."""
    fidelity: str
    """The metric that says, without labels, whether a build has kept its job. `quantize` judges
    its choices by it. It must declare `measure` and `perfect`."""
    metrics: tuple[str, ...] = ()
    """The other metrics that `evaluate` measures."""
    options: type[Options] = Options
    """The keys that `model.task` takes beside `uses`."""
    takes_pairs: bool = False
    """Whether each sample is two texts, such as a question and its context."""
    fallback: bool = False
    """Whether it is the task of a model that has none. One built-in task is."""

    def __post_init__(self) -> None:
        fault = None
        if self.label not in get_args(LabelKind):
            fault = f"one of the labels {', '.join(get_args(LabelKind))}"
        elif not isinstance(self.handler, str):
            fault = "`handler` as a 'module:Class' string"
        elif isinstance(self.metrics, str):
            fault = "`metrics` as a tuple of names"
        if fault:
            raise ValueError(f"the task '{self.name}' needs {fault}")
