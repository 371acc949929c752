"""What a package requires, and in which versions."""

from collections.abc import Collection, Iterable

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from modelpress.builds.packages.distributions import installed
from modelpress.builds.packages.importer import normalized
from modelpress.serving.build_info import OldestRuntime


def requirements_for(
    libraries: Collection[str], copied: Iterable[str], oldest: OldestRuntime | None
) -> list[str]:
    """Each library has the bounds that the `copied` distributions give it.

    One that they do not name is left to another library that requires it, or else must be no older
    than it is here. The build's oldest runtime replaces that library's lower bound. A library's
    next major release is left out, as the code was not tried with it.
    """
    declared: dict[str, Requirement] = {}
    for each in (each for name in sorted(copied) for each in _declared_by(name)):
        known = declared.setdefault(normalized(each.name), Requirement(normalized(each.name)))
        known.specifier &= each.specifier
        known.extras |= each.extras
    implied = dependencies_of(libraries)
    required = {
        name: declared.get(name) or _as_installed(name)
        for name in libraries
        if name in declared or name not in implied
    }
    if oldest:
        name = normalized(oldest.package)
        runtime = required.setdefault(name, Requirement(name))
        others = [str(bound) for bound in runtime.specifier if bound.operator not in (">", ">=")]
        runtime.specifier = SpecifierSet(",".join([f">={oldest.version}", *others]))
    for name in required.keys() & set(libraries):
        bounds, tried = required[name].specifier, Version(installed(name).version)
        later = str(tried.major + 1)
        if bounds.contains(tried, prereleases=True) and bounds.contains(later):
            required[name].specifier &= f"<{later}"
    return [str(required[name]) for name in sorted(required)]


def dependencies_of(libraries: Iterable[str]) -> set[str]:
    """The distributions that these require directly."""
    return {normalized(each.name) for name in libraries for each in _declared_by(name)}


def python_versions(copied: Iterable[str]) -> str:
    declared = (installed(name).metadata.get_all("Requires-Python") or () for name in copied)
    return str(SpecifierSet(",".join(sorted({bound for each in declared for bound in each}))))


def _as_installed(name: str) -> Requirement:
    return Requirement(f"{name}>={Version(installed(name).version).public}")


def _declared_by(distribution: str) -> list[Requirement]:
    every = map(Requirement, installed(distribution).requires or ())
    return [each for each in every if not each.marker or each.marker.evaluate({"extra": ""})]
