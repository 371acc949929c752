"""`--set KEY=VALUE`: changing a recipe from outside."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from modelpress.errors import InputError
from modelpress.host.registry import suggest
from modelpress.options import CommandLineText
from modelpress.recipe.checking import check_length
from modelpress.recipe.limits import MAX_ENTRIES
from modelpress.recipe.reading import Document, Key, parse

Overrides: TypeAlias = Mapping[str, Any] | Iterable[str]
"""Values by dotted key, or `KEY=VALUE` strings as on the command line."""


def apply_overrides(document: Document, overrides: Overrides) -> None:
    settings = [overrides] if isinstance(overrides, str) else list(overrides)
    if len(settings) > MAX_ENTRIES:
        raise InputError(
            f"{document.path}: --set is given over {MAX_ENTRIES} times. Put these in the recipe."
        )
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(split_setting, settings)
    for dotted, value in pairs:
        count = functools.partial(document.size.add, f"{document.path}, --set {dotted:.80}")
        _set(document, dotted, _from_outside(value, count, dotted.count(".") + 1, dotted))


def split_setting(setting: str) -> tuple[str, Any]:
    dotted, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"--set {setting:.80}: expected KEY=VALUE, such as data.path=photos.")
    structured = text.lstrip().startswith(("[", "{", "'", '"'))
    # A path may hold " #" or ": ", which YAML would read as a comment or a mapping.
    if not structured and len(text.split()) != 1:
        return dotted, text
    try:
        value = parse(text, Path(f"--set {dotted}")).data
    except InputError:
        if structured:
            raise
        return dotted, text
    typed = isinstance(value, bool | int | float) or text == "null"
    return dotted, value if structured or typed else text


def _from_outside(value: Any, count: Callable[..., None], depth: int, key: str | None) -> Any:
    count(value if isinstance(value, str) else "", depth, key)
    if isinstance(value, str | os.PathLike):
        return CommandLineText(os.fspath(value))
    if isinstance(value, Mapping):
        items = ((str(name), item) for name, item in value.items())
        return {name: _from_outside(item, count, depth + 1, name) for name, item in items}
    if isinstance(value, list | tuple):
        return [_from_outside(item, count, depth + 1, None) for item in value]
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
        if isinstance(container, list) and key == ("stages",):
            check_length(document, "stages")
            ids = _ids_of(container)
            # The longest, since an id may hold dots itself.
            fitting = [id for id in ids if f"{rest}.".startswith(f"{id}.")]
            if not fitting:
                word = rest.partition(".")[0]
                raise refuse(f"there is no stage '{word}'. {suggest(word, ids)}")
            id = max(fitting, key=len)
            step, rest = ids.index(id), rest[len(id) + 1 :]
        elif isinstance(container, list):
            word, _, rest = rest.partition(".")
            step = int(word) if word.isdecimal() and len(word) < 10 else len(container)
            if step >= len(container):
                raise refuse(
                    f"there is no position '{word}'. Count from 0 in a list of {len(container)}."
                )
        elif isinstance(container, dict):
            step, _, rest = rest.partition(".")
            if rest and container.get(step) is None:
                container[step] = {}
                document.overridden[(*key, step)] = dotted
        else:
            raise refuse(f"'{key[-1]}' is the single value {container!r:.80}. Set it as a whole.")
        key = (*key, step)
        if not rest:
            container[step] = value
            document.overridden[key] = dotted
            return
        container = container[step]


def _ids_of(items: list[Any]) -> list[str]:
    for position, item in enumerate(items):
        items[position] = {"uses": item} if isinstance(item, str) else item
    return [str(i.get("id", i.get("uses"))) if isinstance(i, dict) else "" for i in items]
