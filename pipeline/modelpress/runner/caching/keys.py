"""What a stage's cache key covers: all that could change its result, and no name or date."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from modelpress.builds.writing import described_preprocess
from modelpress.cpu import cpu_name
from modelpress.errors import InputError
from modelpress.host.declarations import Declaration, Runtime, Stage
from modelpress.host.metrics import Metric
from modelpress.host.registry import Plugin, installed_version, registry
from modelpress.host.tasks import Task
from modelpress.runner.caching.cache import Artifact
from modelpress.runner.caching.digests import content_of, package_digest
from modelpress.runner.planning.plan import Plan, Step
from modelpress.runner.planning.splits import DataSplit
from modelpress.serving.build_info import BuildInfo
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.code import Code, holds_code
from modelpress.sources.digests import digest
from modelpress.sources.samples import Samples, Split, arrays_digest
from modelpress.sources.task_handler import task_of

HOST = "modelpress"
HOST_PACKAGES = ("numpy", "safetensors", "scipy", "torch")
"""Every stage reaches these through the host, whether it declares them or not."""


class Keys:
    def __init__(self, plan: Plan, model: AbstractModel, splits: Mapping[str, DataSplit]) -> None:
        self._plan, self._model, self._drawn = plan, model, splits
        self.weights = model.weights_digest()
        if not isinstance(self.weights, str):
            raise InputError(f"{type(model).__name__}.weights_digest() must return a string.")
        self._task = task_of(model)
        self._tokenizer = digest(getattr(model.tokenize, "definition", None))
        self.samples = {name: _samples_digest(drawn.split) for name, drawn in splits.items()}
        self.imported: list[tuple[str, bool]] = []
        """For each step that `must_import`, the hash of its graph and whether it warned. After a
        warning, as of a branch that it froze, the graph may not be the whole model."""
        self._splits = {name: self._split(name, drawn) for name, drawn in splits.items()}
        self._prepared, self._outputs = cache(self._prepared_digest), cache(self._outputs_digest)

    def must_import(self, step: Step) -> bool:
        """Whether this is an importer whose key is not known until it has run."""
        if step.stage.takes != "model" or not self._is_users_code():
            return False
        _, may_branch = self._behaviour
        return may_branch

    def _is_users_code(self) -> bool:
        """Otherwise a built-in source makes the model, from files and libraries in the key."""
        source = self._plan.model
        options = [value for name, value in source.options if name != "preprocess"]
        owner = registry().owner(source.declaration)
        replaced = _top_level(source.declaration.load) != _top_level(owner.module)  # By a wrapper.
        return holds_code(options) or owner.distribution != HOST or replaced

    def of(self, step: Step, inputs: Mapping[str, Artifact]) -> str:
        stage = step.stage
        splits = [name for name in stage.splits if name in self._splits]
        parts: list[Any] = [
            _shared_code(),
            _code_of(stage),
            content_of(step.options),
            self._task_and_metrics(step),
            [artifact.digest for artifact in inputs.values()],
            [[name, self._splits[name], self._prepared(name)] for name in splits],
        ]
        if stage.reads_model:
            parts += [self._source, [graph for graph, _ in self.imported]]
            if any(warned for _, warned in self.imported):
                parts += map(self._outputs, splits)
        if stage.gives == "build":  # build.json holds these.
            parts += [described_preprocess(self._model), content_of(self._model.labels)]
            parts += [self.weights, installed_version(HOST), self._tokenizer]
        if stage.takes == "builds":
            targets = [BuildInfo.read(item.folder / "build").target for item in inputs.values()]
            runtimes = [_code_of(registry().find(Runtime, target)) for target in targets]
            # A build that is right on one CPU can be wrong on the next.
            parts += [list(inputs), runtimes, cpu_name()]
        return digest(*parts)

    def _task_and_metrics(self, step: Step) -> list[Any]:
        task, names = self._task, {*self._task.metrics, *step.stage.metric_names(step.options)}
        metrics = [metric for metric in registry().declared(Metric) if metric.name in names]
        return [content_of([self._model.task, task.options]), *map(_code_of, [task.task, *metrics])]

    @cached_property
    def _source(self) -> str:
        model, configured = self._model, self._plan.model
        return digest(
            _code_of(configured.declaration),
            content_of(configured.options),
            content_of([model.inputs, model.dims, model.integer_limits]),
            arrays_digest(model.example or ()),
            self.weights,
            self._behaviour,
        )

    @cached_property
    def _behaviour(self) -> tuple[str, bool]:
        return self._model.behaviour()

    def _prepared_digest(self, name: str) -> str | None:
        """What the user's `preprocess` makes of a split whose samples are known by their files."""
        split = self._drawn[name].split
        by_content = type(split.samples).digest is Samples.digest
        if by_content or not isinstance(self._model.preprocess, Code):
            return None
        return digest([arrays_digest(batch.inputs) for batch in split.batches(1)])

    def _outputs_digest(self, name: str) -> str:
        batches = self._drawn[name].split.batches()
        return digest([arrays_digest(self._model.run(batch.inputs)) for batch in batches])

    def _split(self, name: str, drawn: DataSplit) -> str:
        return digest(
            _code_of(drawn.source.declaration),
            # Not the files: one split must not change with another's samples.
            content_of(drawn.source.options, files=False),
            content_of([self._model.preprocess, self._model.inputs, self._tokenizer]),
            self.samples[name],
            arrays_digest(next(drawn.split.batches(1)).inputs),
        )


def _samples_digest(split: Split) -> str:
    return digest([split.samples.digest(index) for index in split.indices])


def _code_of(declaration: Declaration) -> list[Any]:
    field = {Stage: "run", Task: "handler", Metric: "measure"}.get(type(declaration), "load")
    reference = getattr(declaration, field) or HOST
    return [
        declaration.name,
        reference,
        package_digest(_top_level(reference)),
        _plugin_code(registry().owner(declaration)),
        _versions(declaration.packages),
    ]


def _shared_code() -> list[Any]:
    """The host, and each plugin that can change what other plugins' stages make."""
    extending = registry().extending_graphs()
    declarations: list[Declaration] = [d for plugin in extending for d in plugin.declarations]
    packages = [*HOST_PACKAGES, *(name for d in declarations for name in d.packages)]
    return [package_digest(HOST), list(map(_plugin_code, extending)), _versions(packages)]


def _plugin_code(plugin: Plugin) -> list[str]:
    return [plugin.version, package_digest(_top_level(plugin.module))]


def _top_level(reference: str) -> str:
    return reference.partition(":")[0].partition(".")[0]


def _versions(packages: Sequence[str]) -> list[Any]:
    return [[name, installed_version(name)] for name in packages]
