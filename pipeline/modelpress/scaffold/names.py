"""Which names a new plugin may have. One name serves as folder, distribution, stage and module."""

import importlib.util
import keyword
import re
import sys

from modelpress.errors import InputError
from modelpress.host.declarations import Stage
from modelpress.host.registry import installed_version, registry

_SAFE = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_]+[A-Za-z0-9]+)*")
LONGEST = 64


def module_of(name: str) -> str:
    """As pip normalizes the name, so that two distributions never share a module."""
    return re.sub(r"[-_]+", "_", name).lower()


def check_safe(name: str) -> None:
    if len(name) > LONGEST or not _SAFE.fullmatch(name):
        raise InputError(
            f"{name!r:.80} cannot name a plugin. Use at most {LONGEST} ASCII letters, digits, "
            "hyphens and underscores; start with a letter, and end with a letter or digit."
        )


def check_free(name: str) -> None:
    module = module_of(name)
    owners = {
        "an installed stage": module in map(module_of, registry().names(Stage)),
        "a keyword of Python": keyword.iskeyword(module),
        "a module of Python's standard library": module in sys.stdlib_module_names,
        "an installed distribution, which pip would replace": installed_version(name) is not None,
        "a module that can be imported here": module in sys.modules
        or importlib.util.find_spec(module) is not None,
    }
    for owner, taken in owners.items():
        if taken:
            raise InputError(
                f"'{name}' is the name of {owner}. Choose another, such as 'my-{name}'."
            )
