"""The name and the version of a wheel."""

import keyword
import re
import sys

from packaging.version import InvalidVersion, Version

from modelpress.builds.packages.distributions import Distributions, installed
from modelpress.builds.packages.importer import CODE, normalized
from modelpress.errors import InputError
from modelpress.host.registry import installed_version, registry

_NAME = re.compile(r"[A-Za-z](\w{0,98}[A-Za-z0-9])?", re.ASCII)


def check_name(name: str) -> None:
    """It names the distribution and the module, and must replace neither of a library's."""
    if not _NAME.fullmatch(name):
        nearest = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        example = nearest if _NAME.fullmatch(nearest) else "my_model"
        raise InputError(
            f"{name!r:.120} cannot be imported and installed. A name has up to 100 letters, digits "
            f"and inner underscores, and starts with a letter, as in '{example}'."
        )
    if keyword.iskeyword(name) or name in sys.stdlib_module_names:
        raise InputError(f"'{name}' is one of Python's own names. Choose another --name.")
    owners = {p.distribution for p in registry().plugins if p.module.partition(".")[0] == name}
    owners |= Distributions().providers(name) | ({name} if installed_version(name) else set())
    if taken := sorted(owner for owner in owners if not _is_packaged_build(owner)):
        raise InputError(
            f"'{name}' is taken by the installed package {taken[0]}, which the wheel would "
            "replace. Choose another --name."
        )


def _is_packaged_build(distribution: str) -> bool:
    return f"/{CODE}/modelpress/" in (installed(normalized(distribution)).read_text("RECORD") or "")


def checked_version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise InputError(f"pip cannot read the version {text!r}. Give one such as 1.2.0.") from None
