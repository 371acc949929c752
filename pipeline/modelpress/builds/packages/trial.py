"""Runs a package's code on its build, in a worker, to learn which plugins and modules it uses.

The originals cannot be imported meanwhile, so code that would work only beside them fails here.
"""

import functools
import io
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from modelpress.builds.packages.code_folder import CodeFolder
from modelpress.builds.packages.importer import PrivateImporter
from modelpress.errors import InputError
from modelpress.host.registry import PluginFields

_PACKAGE = "_packaged_build"


@dataclass
class Offers:
    """What the installed plugins offer."""

    declarations: Mapping[tuple[str, str], PluginFields]
    """By the name of their class and their own."""
    hooks: Mapping[str, Sequence[PluginFields]]
    always: Sequence[PluginFields]
    """Those that no look-up would name."""
    versions: Mapping[str, str]


@dataclass
class Usage:
    """What serving a build has used."""

    plugins: list[PluginFields] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)
    """The distributions that were imported, and those that the runtime and the task declare."""
    options: dict[str, Any] | None = None
    """The JSON schema of the task's options, if the build can predict."""
    warnings: list[str] = field(default_factory=list)


def try_build(build: Path, code: CodeFolder, offers: Offers, modules: Sequence[str]) -> dict:
    """Returns the fields of a `Usage`: its class can no longer be imported in this process."""
    package = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
    package.__path__ = [str(code.path.parent)]
    tracer = _Tracer(code, offers)
    tracer.install()
    tracer.watch_registry()
    for module in modules:
        tracer.module(module)
    loaded = tracer.module("modelpress").load(build, 1, verify=False)
    with warnings.catch_warnings(action="ignore"):
        _use(loaded, tracer)
    registry = tracer.module("modelpress.host.registry").registry()
    broken = [f"the plugin {p} failed to load: {p.error}" for p in registry.plugins if p.error]
    if failures := broken + registry.failures:
        raise InputError(failures[0])
    private = (name for name in sys.modules if name.startswith(tracer.prefix))
    tracer.usage.modules = {name.removeprefix(tracer.prefix) for name in private}
    return vars(tracer.usage)


class _Tracer(PrivateImporter):
    """Copies code and adds plugins as they are asked for, and notes the libraries."""

    def __init__(self, code: CodeFolder, offers: Offers) -> None:
        super().__init__(_PACKAGE, code.path.parent, offers.versions)
        self._code, self._offers, self.usage = code, offers, Usage()
        self._held = {_PACKAGE: False}

    def holds(self, top_level: str) -> bool:
        if top_level not in self._held:
            self._held[top_level] = self._code.copy(top_level)
            if self._held[top_level]:
                loaded = [name for name in sys.modules if name.startswith(f"{top_level}.")]
                sys.modules.update(dict.fromkeys([top_level, *loaded]))  # type: ignore[arg-type]
        return self._held[top_level]

    def imported_library(self, name: str, members: Sequence[str]) -> None:
        if name.partition(".")[0] not in sys.stdlib_module_names:
            self.usage.libraries |= self._code.distributions.providers(name, members)

    def watch_registry(self) -> None:
        module = self.module("modelpress.host.registry")
        find, call = module.Registry.find, module.Registry.call

        def registry_with(plugins: Sequence[PluginFields]) -> Any:
            if new := [plugin for plugin in plugins if plugin not in self.usage.plugins]:
                self.usage.plugins += new
                module.use_packaged(self.usage.plugins)
            return module.registry()

        def watched_find(_: Any, kind: type, name: str) -> Any:
            owner = self._offers.declarations.get((kind.__name__, name))
            found = find(registry_with([owner] if owner else []), kind, name)
            if kind.__name__ in ("Runtime", "Task"):
                self.usage.libraries |= set(found.packages)
            return found

        def watched_call(_: Any, hook: str, **arguments: Any) -> Any:
            plugins = self._offers.hooks.get(f"modelpress_{hook}", ())
            return call(registry_with(plugins), hook, **arguments)

        module.Registry.find, module.Registry.call = watched_find, watched_call
        registry_with(self._offers.always)


def _use(loaded: Any, tracer: _Tracer) -> None:
    """Call the build and take it through its task, on made-up inputs."""
    info, usage, outputs = loaded.info, tracer.usage, []
    describe = tracer.module("modelpress.errors").describe
    attempt = functools.partial(_failure_of, describe)
    arrays = [
        np.ones([info.dims.get(d, 1) if isinstance(d, str) else d for d in spec.shape], spec.dtype)
        for spec in info.inputs
    ]
    if failure := attempt(lambda: outputs.extend(loaded(*arrays))):
        usage.warnings.append(f"it fails on made-up inputs, so try it on real ones: {failure}")
    if failure := attempt(loaded.task):
        if info.task or info.preprocess:
            usage.warnings.append(failure)
        return
    task = loaded.task()
    items = list(task.made_up_items())
    is_known = bool(items) or task.tokenize is not None or arrays[0].ndim == 4
    items = items or [_made_up_item(task, tracer) if is_known else np.atleast_1d(arrays[0])[0]]
    if failure := attempt(lambda: loaded.predict(items)):
        attempt(lambda: task.decode(outputs, items))
        if is_known and (info.task or info.preprocess):
            usage.warnings.append(f"`predict` fails on a made-up input: {failure}")
    if info.task or (not failure and (info.preprocess or task.tokenize)):
        usage.options = task.task.options.model_json_schema()


def _made_up_item(task: Any, tracer: _Tracer) -> Any:
    if task.tokenize is not None:
        return ("a", "a a") if task.task.takes_pairs else "a a"
    file = io.BytesIO()
    tracer.module("PIL.Image").new("RGB", (64, 64), "grey").save(file, "PNG")
    return file.getvalue()


def _failure_of(describe: Callable[[Exception], str], step: Callable[[], Any]) -> str | None:
    """Made-up inputs need not suit the model. A missing module would fail any input, and raises."""
    try:
        step()
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ImportError):
                raise InputError(describe(cause)) from error
            cause = cause.__cause__
        return describe(error)
    return None
