"""Finding plugins, and looking up what they declare."""

import contextlib
import difflib
import functools
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, TypeVar

import pluggy

from modelpress.errors import InputError, describe
from modelpress.host import hooks
from modelpress.host.declarations import DataSource, Declaration, ModelSource, Runtime, Stage
from modelpress.host.metrics import Metric
from modelpress.host.schemes import Scheme
from modelpress.host.tasks import Task

API_VERSION = "v1"
GROUP_PREFIX = "modelpress.plugins."

KINDS: dict[type[Declaration], tuple[str, str]] = {
    Stage: ("stage", "modelpress_stages"),
    ModelSource: ("model source", "modelpress_model_sources"),
    DataSource: ("data source", "modelpress_data_sources"),
    Runtime: ("runtime", "modelpress_runtimes"),
    Task: ("task", "modelpress_tasks"),
    Metric: ("metric", "modelpress_metrics"),
    Scheme: ("scheme", "modelpress_schemes"),
}

D = TypeVar("D", bound=Declaration)


@dataclass
class Plugin:
    """One entry point: what it declares, or why it could not be loaded."""

    name: str
    module: str
    distribution: str
    version: str
    declarations: list[Declaration] = field(default_factory=list)
    error: str | None = None

    def __str__(self) -> str:
        return f"'{self.name}' ({self.distribution} {self.version})"


class Registry:
    def __init__(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        self.manager = _new_manager()
        self.failures: list[str] = []
        """Of hooks that are called during a run. None ends it; the runner warns of them."""
        self.plugins = [self._load(entry_point) for entry_point in entry_points]
        self._claims: dict[tuple[type, str], list[tuple[Plugin, Any]]] = defaultdict(list)
        for plugin in self.plugins:
            for declaration in plugin.declarations:
                self._claims[type(declaration), declaration.name].append((plugin, declaration))

    def _load(self, entry_point: metadata.EntryPoint) -> Plugin:
        dist = entry_point.dist
        assert dist is not None
        plugin = Plugin(entry_point.name, entry_point.module, dist.name, dist.version)
        version = entry_point.group.removeprefix(GROUP_PREFIX)
        if version != API_VERSION:
            plugin.error = f"written for plugin API {version}; this release has {API_VERSION}"
            return plugin
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Scripts parse what commands print.
                implementation = entry_point.load()
                declarations = _declarations_of(implementation)
            self.manager.register(implementation, str(plugin))
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a plugin may raise anything
            plugin.error = describe(error)
        else:
            plugin.declarations = declarations
        return plugin

    def names(self, kind: type[Declaration]) -> list[str]:
        return sorted(name for claimed, name in self._claims if claimed is kind)

    def conflict(self, declaration: Declaration) -> str | None:
        """Why a name is unusable, if more than one plugin claims it."""
        claims = self._claims[type(declaration), declaration.name]
        if len(claims) < 2:
            return None
        owners = " and ".join(str(plugin) for plugin, _ in claims)
        label = KINDS[type(declaration)][0]
        return f"the plugins {owners} both claim the {label} '{declaration.name}'. Uninstall one."

    def find(self, kind: type[D], name: str) -> D:
        """The declaration called `name`, ready for use, or an `InputError` that says why not."""
        label = KINDS[kind][0]
        if (kind, name) not in self._claims:
            broken = [
                f"\nThe plugin {p} failed to load: {p.error}" for p in self.plugins if p.error
            ]
            hint = suggest(name, self.names(kind))
            raise InputError(f"there is no {label} '{name}'. {hint}{''.join(broken)}")
        declaration: D = self._claims[kind, name][0][1]
        if conflict := self.conflict(declaration):
            raise InputError(conflict)
        if missing := [p for p in declaration.packages if installed_version(p) is None]:
            raise InputError(
                f"the {label} '{name}' needs a package that is not installed. "
                f"Run: pip install {' '.join(missing)}"
            )
        return declaration

    def owner(self, declaration: Declaration) -> Plugin:
        return self._claims[type(declaration), declaration.name][0][0]

    def extending_graphs(self) -> list[Plugin]:
        """The plugins that add op traits or lowering rules."""
        hook = self.manager.hook
        callers = (hook.modelpress_op_traits, hook.modelpress_lowering_rules)
        names = {found.plugin_name for caller in callers for found in caller.get_hookimpls()}
        return [plugin for plugin in self.plugins if str(plugin) in names]

    def call(self, hook: str, gather: Callable[[Any], Any] = bool, **arguments: Any) -> list[Any]:
        """Call a hook of each plugin, and `gather` each answer. What raises joins `failures`."""
        answers = []
        for found in getattr(self.manager.hook, f"modelpress_{hook}").get_hookimpls():
            try:
                if answer := found.function(*(arguments[name] for name in found.argnames)):
                    answers.append(gather(answer))
            except (Exception, SystemExit) as error:  # noqa: BLE001 - a plugin may raise anything
                cause = f"failed in modelpress_{hook}: {describe(error)}"
                self.failures.append(f"the plugin {found.plugin_name} {cause}")
        return answers


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("modelpress")
    manager.add_hookspecs(hooks)
    return manager


def _declarations_of(implementation: object) -> list[Declaration]:
    """Call one plugin's hooks alone, so that a failure is known to be that plugin's."""
    alone = _new_manager()
    alone.register(implementation)
    alone.check_pending()
    declarations = []
    for kind, (_, hook) in KINDS.items():
        for declared in getattr(alone.hook, hook)():
            for declaration in declared:
                if type(declaration) is not kind:
                    raise TypeError(f"{hook} must return a list of {kind.__name__}")
                declarations.append(declaration)
    return declarations


@functools.cache
def registry() -> Registry:
    """The installed plugins, found once per process."""
    points = metadata.entry_points()
    groups = [group for group in points.groups if group.startswith(GROUP_PREFIX)]
    found = [point for group in groups for point in points.select(group=group)]
    return Registry(sorted(found, key=lambda point: (point.name, point.value)))


def lowering_rules(target: str) -> dict[str, Callable[..., Any]]:
    """The rules that plugins add to `target`, by op."""
    offers = registry().call("lowering_rules", dict, target=target)
    return {op: rule for rules in offers for op, rule in rules.items()}


def implementation(reference: str) -> Any:
    """Import what a `"module:function"` string names."""
    return pkgutil.resolve_name(reference)


@functools.cache
def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    choices = list(choices)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."
