"""Finding plugins, and looking up what they declare."""

import contextlib
import copy
import difflib
import functools
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, TypeAlias, TypeVar

import pluggy

from modelpress.errors import InputError, describe
from modelpress.host import hooks
from modelpress.host.commands import Command
from modelpress.host.declarations import DataSource, Declaration, ModelSource, Runtime, Stage
from modelpress.host.isolation import isolated
from modelpress.host.metrics import Metric
from modelpress.host.schemes import Scheme
from modelpress.host.tasks import Task
from modelpress.host.trackers import Tracker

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
    Tracker: ("tracker", "modelpress_trackers"),
    Command: ("command", "modelpress_commands"),
}
_KIND_OF_HOOK = {hook: kind for kind, (_, hook) in KINDS.items()}
_GRAPH_HOOKS = {"modelpress_op_traits": list, "modelpress_lowering_rules": dict}
"""With the type that each one's answers must convert to."""

D = TypeVar("D", bound=Declaration)

PluginFields: TypeAlias = tuple[str, str, str, str, str]
"""Those of a `Plugin` that its entry point gives."""

_packaged: list[PluginFields] = []


@dataclass
class Plugin:
    """One entry point: what it declares, or why it could not be loaded."""

    name: str
    module: str
    distribution: str
    version: str
    attribute: str = ""
    """The object in the module that has the hooks, if it is not the module itself."""
    declarations: list[Declaration] = field(default_factory=list)
    error: str | None = None
    implementations: list[tuple[str, pluggy.HookImpl]] = field(default_factory=list)
    """Each with the name of its hook."""

    @property
    def fields(self) -> PluginFields:
        return self.name, self.module, self.distribution, self.version, self.attribute

    def __str__(self) -> str:
        return f"'{self.name}' ({self.distribution} {self.version})"


class Registry:
    def __init__(self, plugins: Iterable[Plugin], checks_packages: bool = True) -> None:
        self._checks_packages = checks_packages
        self.failures: list[str] = []
        """Of hooks that are called during a run. None ends it; the runner warns of them."""
        with contextlib.redirect_stdout(sys.stderr):  # Scripts parse what commands print.
            checker = _new_manager()
            self.plugins = [_load(plugin, checker) for plugin in plugins]
            declarations = self._collect_declarations()
        self._claims: dict[tuple[type, str], list[tuple[Plugin, Any]]] = defaultdict(list)
        for declaration in declarations:
            plugin = self._owners[id(declaration)][0]
            plugin.declarations.append(declaration)
            self._claims[type(declaration), declaration.name].append((plugin, declaration))

    def _collect_declarations(self) -> list[Declaration]:
        """Register the plugins that work, and call their declaration hooks."""
        working = [plugin for plugin in self.plugins if not plugin.error]
        self._owners: dict[int, tuple[Plugin, Declaration]] = {}
        self.manager = _new_manager()
        # pluggy calls the last registered first, which is the order that only lowering rules want.
        for plugins, rules in ((working, True), (working[::-1], False)):
            for plugin in plugins:
                for hook, found in plugin.implementations:
                    if (hook == "modelpress_lowering_rules") == rules:
                        self.manager.register(self._isolated(plugin, hook, found))
        answers = [each for hook in _KIND_OF_HOOK for each in getattr(self.manager.hook, hook)()]
        if any(plugin.error for plugin in working):  # Again, so that it leaves no trace.
            return self._collect_declarations()
        return [declaration for answer in answers for declaration in answer]

    def _isolated(self, plugin: Plugin, hook: str, found: pluggy.HookImpl) -> object:
        def blame(error: BaseException) -> None:
            if hook in _KIND_OF_HOOK:
                plugin.error = describe(error)
            else:
                self.failures.append(f"the plugin {plugin} failed in {hook}: {describe(error)}")

        def own(answer: Iterable[Any]) -> list[Declaration]:
            return [self._own(each, plugin, hook, _is_wrapper(found)) for each in answer]

        accept = own if hook in _KIND_OF_HOOK else _GRAPH_HOOKS.get(hook)
        return isolated(found, getattr(hooks, hook), accept, blame)

    def _own(self, declaration: Any, plugin: Plugin, hook: str, wrapper: bool) -> Declaration:
        """Note whose it is. One that a wrapper changes stays with the plugin that declared it."""
        kind = _KIND_OF_HOOK[hook]
        if type(declaration) is not kind:
            raise TypeError(f"{hook} must return a list of {kind.__name__}")
        if id(declaration) in self._owners:
            if wrapper:
                return declaration
            declaration = copy.copy(declaration)  # Two plugins share the object: two claims.
        elif wrapper:
            earlier, name = self._owners.values(), declaration.name
            plugin = next((p for p, d in earlier if type(d) is kind and d.name == name), plugin)
        self._owners[id(declaration)] = plugin, declaration
        return declaration

    def declared(self, kind: type[D]) -> list[D]:
        """One declaration for each name, in the order of the hook's answers."""
        return [claims[0][1] for (claimed, _), claims in self._claims.items() if claimed is kind]

    def names(self, kind: type[Declaration]) -> list[str]:
        return sorted(declaration.name for declaration in self.declared(kind))

    def recommended(self, gives: str) -> list[str]:
        """The names of the stages to offer a user who needs a `graph` or a `build`."""
        return [s.name for s in self.declared(Stage) if s.gives == gives and s.recommended]

    def find(self, kind: type[D], name: str) -> D:
        """The declaration called `name`, ready for use, or an `InputError` that says why not."""
        label = KINDS[kind][0]
        if (kind, name) not in self._claims:
            broken = [
                f"\nThe plugin {p} failed to load: {p.error}" for p in self.plugins if p.error
            ]
            hint = suggest(name, self.names(kind))
            raise InputError(f"there is no {label} '{name}'. {hint}{''.join(broken)}")
        claims = self._claims[kind, name]
        if len(claims) > 1:
            owners = " and ".join(str(plugin) for plugin, _ in claims)
            raise InputError(
                f"the plugins {owners} both claim the {label} '{name}'. Uninstall one."
            )
        declaration: D = claims[0][1]
        needed = declaration.packages if self._checks_packages else ()
        if missing := [package for package in needed if installed_version(package) is None]:
            raise InputError(
                f"the {label} '{name}' needs a package that is not installed. "
                f"Run: pip install {' '.join(missing)}"
            )
        return declaration

    def owner(self, declaration: Declaration) -> Plugin:
        return self._claims[type(declaration), declaration.name][0][0]

    def extending_graphs(self) -> list[Plugin]:
        """The plugins that can change what others build: by ops, rules or wrapped declarations."""

        def extends(hook: str, found: pluggy.HookImpl) -> bool:
            harmless = _KIND_OF_HOOK.get(hook) in (None, Tracker, Command)
            return hook in _GRAPH_HOOKS or (_is_wrapper(found) and not harmless)

        working = (plugin for plugin in self.plugins if not plugin.error)
        return [p for p in working if any(extends(*each) for each in p.implementations)]

    def call(self, hook: str, **arguments: Any) -> list[Any]:
        """Each plugin's answer to a hook. What a plugin raises joins `failures` instead."""
        return getattr(self.manager.hook, f"modelpress_{hook}")(**arguments)


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("modelpress")
    manager.add_hookspecs(hooks)
    return manager


def _plugin_at(entry_point: metadata.EntryPoint) -> Plugin:
    dist, attribute = entry_point.dist, entry_point.attr or ""
    assert dist is not None
    plugin = Plugin(entry_point.name, entry_point.module, dist.name, dist.version, attribute)
    version = entry_point.group.removeprefix(GROUP_PREFIX)
    if version != API_VERSION:
        plugin.error = f"written for plugin API {version}; this release has {API_VERSION}"
    return plugin


def _load(plugin: Plugin, checker: pluggy.PluginManager) -> Plugin:
    """Import a plugin, and have `checker` find its hooks and compare them with their specs."""
    if plugin.error:
        return plugin
    try:
        module = implementation(f"{plugin.module}:{plugin.attribute}")
        checker.register(module, str(plugin))
        checker.check_pending()
    except (Exception, SystemExit) as error:  # noqa: BLE001 - a plugin may raise anything
        plugin.error = describe(error)
        checker.unregister(name=str(plugin))
        return plugin
    for caller in checker.get_hookcallers(module) or ():
        if caller.name.startswith("modelpress_") and hasattr(hooks, caller.name):  # Or optional.
            own = (found for found in caller.get_hookimpls() if found.plugin is module)
            plugin.implementations += [(caller.name, found) for found in own]
    return plugin


def _is_wrapper(found: pluggy.HookImpl) -> bool:
    return found.wrapper or found.hookwrapper


@functools.cache
def registry() -> Registry:
    """The installed plugins, found once per process."""
    if _packaged:
        # A package's requirements leave out what only its task's metrics need.
        return Registry([Plugin(*fields) for fields in _packaged], checks_packages=False)
    points = metadata.entry_points()
    groups = [group for group in points.groups if group.startswith(GROUP_PREFIX)]
    found = [point for group in groups for point in points.select(group=group)]
    return Registry(map(_plugin_at, sorted(found, key=lambda point: (point.name, point.value))))


def use_packaged(plugins: Iterable[PluginFields]) -> None:
    """In a packaged build: use the plugins that it holds, whatever is installed beside it."""
    _packaged[:] = sorted(plugins)
    registry.cache_clear()


def lowering_rules(target: str) -> dict[str, Callable[..., Any]]:
    """The rules that plugins add to `target`, by op. A target prefers them to its own."""
    offers = registry().call("lowering_rules", target=target)
    return {op: rule for rules in reversed(offers) for op, rule in rules.items()}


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
