"""Which installed distribution a module comes from, and what that distribution declares."""

import re
from collections import defaultdict
from collections.abc import Iterable
from importlib import metadata

from modelpress.builds.packages.importer import normalized

_TOP_LEVEL = re.compile(r"^\w+(?=/|\.py,|\.[\w.-]*(?:so|pyd),)", re.MULTILINE)


class Distributions:
    """Those that are installed. All names of distributions are normalized."""

    def __init__(self) -> None:
        self._providers: dict[str, set[str]] = defaultdict(set)
        for found in metadata.distributions():
            record = found.read_text("RECORD")
            # An editable install lists no modules: it may well be on no index.
            names = _TOP_LEVEL.findall(record) if record else _top_level_txt(found)
            if names and (name := _name_of(found)):
                for top_level in set(names):
                    self._providers[top_level].add(name)

    def providers(self, module: str, members: Iterable[str] = ()) -> set[str]:
        """Of several that share a namespace such as `google`, those that have the module."""
        candidates = self._providers.get(module.partition(".")[0], set())
        if len(candidates) < 2:
            return candidates
        path = module.replace(".", "/")
        for paths in ([f"{path}/{member}" for member in members], [path]):
            if having := {name for name in candidates if any(_has(name, p) for p in paths)}:
                return having
        return candidates


def installed(name: str) -> metadata.Distribution:
    """By the name of its folder, or else by the one in its metadata."""
    every = metadata.distributions()
    named = (each for each in every if _name_of(each) == name)
    return next(iter(metadata.distributions(name=name)), None) or next(named)


def _name_of(distribution: metadata.Distribution) -> str:
    """Empty for what an interrupted install left behind."""
    return normalized("".join(distribution.metadata.get_all("Name") or ()))


def _top_level_txt(distribution: metadata.Distribution) -> list[str]:
    """Linux distributions install packages without a RECORD."""
    return (distribution.read_text("top_level.txt") or "").split()


def _has(distribution: str, path: str) -> bool:
    record = installed(distribution).read_text("RECORD") or ""
    return re.search(rf"^{re.escape(path)}[/.]", record, re.MULTILINE) is not None


def licenses(distribution: str) -> dict[str, str]:
    """The text of each of its license files, by name."""
    found = installed(distribution)
    names = found.metadata.get_all("License-File") or []
    texts = {name: found.read_text(f"licenses/{name}") or found.read_text(name) for name in names}
    return {name.replace("/", "-"): text for name, text in texts.items() if text}
