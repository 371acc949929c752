"""`--set KEY=VALUE`: changing a recipe from outside."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from modelpress.errors import InputError
from modelpress.host.options import CommandLineText
from modelpress.host.registry import suggest
from modelpress.recipe.reading import Document, Key, parse

Overrides: TypeAlias = Mapping[str, Any] | Iterable[str]
"""Values by dotted key, or `KEY=VALUE` strings as on the command line."""


def apply_overrides(document: Document, overrides: Overrides) -> None:
    if isinstance(overrides, Mapping):
        pairs = list(overrides.items())
    else:
        pairs = list(map(_split, [overrides] if isinstance(overrides, str) else overrides))
    for dotted, value in pairs:
        _set(document, dotted, _from_outside(value))


def _split(setting: str) -> tuple[str, Any]:
    dotted, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"--set {setting}: expected KEY=VALUE, such as data.path=photos.")
    structured = text.lstrip().startswith(("[", "{", "'", '"'))
    try:
        value = parse(text, Path(f"--set {dotted}")).data
    except InputError:
        if structured:
            raise
        return dotted, text
    # A path may hold " #" or ": ", which YAML would read as a comment or a mapping.
    typed = isinstance(value, bool | int | float) or text == "null"
    return dotted, value if structured or (typed and len(text.split()) == 1) else text


def _from_outside(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return CommandLineText(os.fspath(value))
    if isinstance(value, Mapping):
        return {str(name): _from_outside(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_from_outside(item) for item in value]
    return value


def _set(document: Document, dotted: str, value: Any) -> None:
    def refuse(cause: str) -> InputError:
        return InputError(f"{document.path}, --set {dotted}: {cause}")

    if "" in dotted.split("."):
        raise refuse("expected a dotted key, such as data.path or stages.benchmark.threads.")
    container, rest = document.data, dotted
    key: Key = ()
    while True:
        step: str | int
        if isinstance(container, list):
            names = _names_in(container, key)
            # The longest, since an id may hold dots itself.
            fitting = [name for name in names if f"{rest}.".startswith(f"{name}.")]
            if not fitting:
                word = rest.partition(".")[0]
                kind = "stage" if key == ("stages",) else "position"
                raise refuse(f"there is no {kind} '{word}'. {suggest(word, names)}")
            name = max(fitting, key=len)
            step, rest = names.index(name), rest[len(name) + 1 :]
        elif isinstance(container, dict):
            step, _, rest = rest.partition(".")
            if rest and container.get(step) is None:
                container[step] = {}
                document.overridden[(*key, step)] = dotted
        else:
            raise refuse(f"'{key[-1]}' is the single value {container!r}. Set it as a whole.")
        key = (*key, step)
        if not rest:
            container[step] = value
            document.overridden[key] = dotted
            return
        container = container[step]


def _names_in(items: list[Any], key: Key) -> list[str]:
    if key != ("stages",):
        return [str(position) for position in range(len(items))]
    for position, item in enumerate(items):
        items[position] = {"uses": item} if isinstance(item, str) else item
    return [str(i.get("id", i.get("uses"))) if isinstance(i, dict) else "" for i in items]
