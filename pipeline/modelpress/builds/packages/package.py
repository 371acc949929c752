"""Writing the Python package that serves one build."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelpress.builds.packages import importer
from modelpress.builds.packages.code_folder import HOST, TEMPLATES, CodeFolder
from modelpress.builds.packages.distributions import installed, licenses
from modelpress.builds.packages.importer import CODE, CONTENTS, normalized
from modelpress.builds.packages.trial import Offers, Usage, try_build
from modelpress.builds.worker import run_isolated
from modelpress.errors import InputError, StageError
from modelpress.files.hashes import folder_digests
from modelpress.host.declarations import Runtime
from modelpress.host.metrics import Metric
from modelpress.host.registry import KINDS, registry
from modelpress.host.tasks import Task
from modelpress.serving.build_info import BuildInfo
from modelpress.serving.checksums import verify_checksums
from modelpress.sources.task_choice import fallback_task

_LABEL = "its serving code fails when it is copied"


@dataclass(frozen=True)
class Package:
    """The code that serves one build, and what it needs."""

    requirements: list[str]
    """For pip."""
    python: str
    """The versions of Python that it runs on, such as `>=3.11`."""
    digest: str
    """A hash of the code, its requirements and the build."""
    options: dict[str, Any] | None
    """The JSON schema of the options of `predict`. None if the build takes only tensors."""
    warnings: list[str]
    """What the user should know, such as why the build cannot predict."""


def write_package(build: Path, folder: Path, modules: Sequence[str] = ()) -> Package:
    """Make `folder` a Python package with the code that serves a build, and `modules` too.

    The folder may be given any name afterwards: a module's copy is `NAME._code.MODULE`. The code
    is tried on the build, which is not copied. Raises `InputError` if that fails.
    """
    from modelpress.builds.packages import requirements  # Its parser is slow to import.

    info = BuildInfo.read(build)
    verify_checksums(build, info.checksums)
    offers = _offers(info)
    owners = {
        plugin.module.partition(".")[0]: normalized(plugin.distribution)
        for plugin in registry().plugins
    }
    code = CodeFolder(folder / CODE, owners | {HOST: HOST})
    try:
        function = f"{try_build.__module__}:{try_build.__name__}"
        usage = Usage(**run_isolated(_LABEL, function, build, code, offers, modules))
    except StageError as error:
        raise InputError(
            f"cannot package {build}: {error}\nSee whether `modelpress.load` opens it. If so, its "
            "plugin depends on where it is installed: see docs/shipping.md."
        ) from error
    plugins = {normalized(distribution) for _, _, distribution, *_ in usage.plugins}
    libraries = set(map(normalized, usage.libraries)) - code.copied_distributions() - plugins
    code.keep_only(usage.modules, libraries | requirements.dependencies_of(libraries))
    copied = sorted(code.copied_distributions() | plugins)
    _write_around_code(folder, usage, copied)
    needed = requirements.requirements_for(libraries, copied, info.oldest_runtime)
    facts = [folder_digests(folder), folder_digests(build), needed]
    digest = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
    return Package(
        needed, requirements.python_versions(copied), digest, usage.options, usage.warnings
    )


def _offers(info: BuildInfo) -> Offers:
    """Raises `InputError` if the build's runtime or task is not installed."""
    found = registry()
    task = found.find(Task, info.task["uses"] if info.task else fallback_task().uses)
    always = {found.owner(each).fields for each in (found.find(Runtime, info.target), task)}
    serving_hooks = [KINDS[kind][1] for kind in (Runtime, Task, Metric)]
    declarations, hooks = {}, defaultdict(list)
    working = [plugin for plugin in found.plugins if not plugin.error]
    for plugin in working:
        for each in plugin.declarations:
            declarations[type(each).__name__, each.name] = plugin.fields
        for hook, implementation in plugin.implementations:
            hooks[hook].append(plugin.fields)
            if hook in serving_hooks and (implementation.wrapper or implementation.hookwrapper):
                always.add(plugin.fields)
    versions = {normalized(plugin.distribution): plugin.version for plugin in working}
    return Offers(declarations, dict(hooks), sorted(always), versions)


def _write_around_code(folder: Path, usage: Usage, copied: Sequence[str]) -> None:
    shutil.copyfile(TEMPLATES / "init.py.in", folder / "__init__.py")
    shutil.copyfile(importer.__file__, folder / "_importer.py")
    versions = {name: installed(name).version for name in copied}
    contents = {"versions": versions, "plugins": sorted(usage.plugins)}
    (folder / CONTENTS).write_text(json.dumps(contents, indent=1) + "\n", encoding="utf-8")
    for distribution in copied:
        for name, text in licenses(distribution).items():
            path = folder / "licenses" / distribution / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
