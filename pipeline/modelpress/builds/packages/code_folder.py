"""A package's copy of the code: whole at first, and then cut down to what its build needs."""

import ast
import functools
import importlib.util
import json
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib.machinery import all_suffixes
from pathlib import Path
from string import Template

from modelpress.builds.packages.distributions import Distributions
from modelpress.builds.packages.imports import Import, imports_in, parse, reexports

TEMPLATES = Path(__file__).with_name("templates")
HOST, API = "modelpress", "modelpress.api"


class CodeFolder:
    """Code is copied if it is a plugin's or the host's, or if pip could not install it.

    `owners` has the distribution behind the top-level module of the host and of each plugin.
    """

    def __init__(self, path: Path, owners: Mapping[str, str]) -> None:
        self.path, self._owners = path, owners
        self.distributions = Distributions()
        path.mkdir(parents=True)
        (path / "__init__.py").touch()
        self.copy(HOST)
        self._homes = reexports(path / HOST / "api.py")
        self._write_api(self._homes)

    def copy(self, top_level: str) -> bool:
        """Copy a module or a package, unless it is a library's. Returns whether it is here now."""
        if self._location(top_level):
            return True
        providers = self.distributions.providers(top_level)
        is_library = providers and not providers & set(self._owners.values())
        if top_level in sys.stdlib_module_names or (is_library and top_level not in self._owners):
            return False
        try:
            spec = importlib.util.find_spec(top_level)
        except ValueError:  # It was made in memory.
            return False
        if spec and spec.submodule_search_locations:
            for folder in reversed(list(spec.submodule_search_locations)):
                shutil.copytree(folder, self.path / top_level, dirs_exist_ok=True, ignore=_hidden)
        elif spec and spec.origin and spec.has_location:
            shutil.copy2(spec.origin, self.path)
        importlib.invalidate_caches()
        return self._location(top_level) is not None

    def copied_distributions(self) -> set[str]:
        names = {path.name.partition(".")[0] for path in self.path.iterdir()} - {"__pycache__"}
        owners = {self._owners[name] for name in names if name in self._owners}
        return owners.union(*map(self.distributions.providers, names))

    def keep_only(self, used: Collection[str], libraries: Collection[str]) -> None:
        """Keep the modules that were `used`, and the data files of the packages among them.

        Other inputs may lead to an import inside a function. What that names is kept too, if it
        needs only these `libraries`.
        """
        imports = functools.cache(lambda module: list(self._imports(module)))
        kept, pending = set(used), list(used)
        while pending:
            for wanted in {name for each in imports(pending.pop()) for name in self._named(each)}:
                needed, queue = set(), [wanted]
                while queue:
                    if (module := queue.pop()) not in kept and module not in needed:
                        needed.add(module)
                        certain = (each for each in imports(module) if each.is_certain)
                        queue += [name for each in certain for name in self._named(each)]
                        queue += _with_parents(module)
                outside = (each for name in needed for each in imports(name) if each.is_certain)
                if all(self._is_available(each, libraries) for each in outside):
                    kept |= needed
                    pending += needed
        self._write_api(
            {name: home for name, home in self._homes.items() if kept >= set(self._at(*home))}
        )
        self._remove_others(kept)

    def _imports(self, module: str) -> Iterator[Import]:
        path = self._location(module)
        if module == API or path is None or path.suffix != ".py":
            return
        tree = parse(path)
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        for each in imports_in(tree, package or module):
            yield each
            if each.module == API and each.member in self._homes:
                yield Import(*self._homes[each.member], each.alias, each.is_certain)
            elif each[:2] in ((API, None), (API, "*"), (HOST, "api")):
                nodes = ast.walk(tree)
                words = {getattr(node, "attr", None) or getattr(node, "id", "") for node in nodes}
                for name in words & self._homes.keys():
                    yield Import(*self._homes[name], name, False)

    def _named(self, each: Import) -> list[str]:
        """The copied modules that an import runs."""
        return self._at(each.module, each.member) if self.copy(_top_level(each.module)) else []

    def _at(self, module: str, member: str | None) -> list[str]:
        names = _with_parents(f"{module}.{member}" if member else module)
        return [name for name in names if self._location(name)]

    def _is_available(self, each: Import, libraries: Collection[str]) -> bool:
        top_level = _top_level(each.module)
        if top_level in sys.stdlib_module_names or self.copy(top_level):
            return True
        return any(name in libraries for name in self.distributions.providers(each.module))

    def _location(self, module: str) -> Path | None:
        """A module's file or, for a namespace package, its folder."""
        base = self.path.joinpath(*module.split("."))
        files = [base / "__init__.py", *(Path(f"{base}{suffix}") for suffix in all_suffixes())]
        return next(filter(Path.is_file, files), base if base.is_dir() else None)

    def _write_api(self, homes: Mapping[str, tuple[str, str]]) -> None:
        """The original imports all of the host."""
        lines = "".join(f"    {json.dumps(k)}: {json.dumps(homes[k])},\n" for k in sorted(homes))
        template = Template((TEMPLATES / "api.py.in").read_text(encoding="utf-8"))
        (self.path / HOST / "api.py").write_text(template.substitute(homes=f"{{\n{lines}}}"))

    def _remove_others(self, modules: Iterable[str]) -> None:
        kept = {self._location(module) for module in modules} | {self.path / "__init__.py"}
        everything = sorted(self.path.rglob("*"), reverse=True)
        packages = {path.parent for path in everything if path.name == "__init__.py"}
        for path in everything:
            if path.is_dir():
                if not any(path.iterdir()):
                    path.rmdir()
                continue
            package = next(folder for folder in path.parents if folder in packages)
            is_data = path.suffix not in (".py", ".pyc") and package / "__init__.py" in kept
            if path not in kept and not is_data:
                path.unlink()


def _top_level(module: str) -> str:
    return module.partition(".")[0]


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _hidden(folder: str, names: list[str]) -> list[str]:
    """Such as `.git` and `.env`, in a plugin that is installed from its working copy."""
    return [name for name in names if name.startswith(".")]
