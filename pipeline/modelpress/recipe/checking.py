"""Checking part of a recipe against its pydantic model, with errors that say where and what."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from modelpress.errors import InputError
from modelpress.host.declarations import Stage
from modelpress.host.registry import registry, suggest
from modelpress.recipe.limits import MAX_ENTRIES
from modelpress.recipe.reading import Document, Key

Checked = TypeVar("Checked", bound=BaseModel)

MAX_PROBLEMS = 20
MAX_LINE = 1000
MAX_EXAMINED = 2000
"""How many of pydantic's errors are looked through for those problems."""


def check(
    kind: type[Checked],
    values: Mapping[str, Any],
    document: Document,
    at: Key,
    subject: str,
    host_keys: Sequence[str] = (),
) -> Checked:
    """Validate `values`, found `at` in the document, where `host_keys` are allowed as well."""
    try:
        return kind.model_validate(values, context={"folder": document.path.absolute().parent})
    except ValidationError as error:
        by_key: dict[Key, list[ErrorDetails]] = defaultdict(list)
        for details in error.errors(include_url=False, include_context=False)[:MAX_EXAMINED]:
            by_key[_key_of(details, values)].append(details)
        # A union fails once per member; the member that got furthest is the one meant.
        passed = {key[:length] for key in by_key for length in range(1, len(key))}
        raise refusal(
            f"{document.where((*at, *key))}: {_explain(found, key, kind, subject, host_keys)}"
            for key, found in by_key.items()
            if key not in passed
        ) from error


def refusal(problems: Iterable[str]) -> InputError:
    """One error that lists the first problems, without the middle of a very long one."""
    lines, half = list(itertools.islice(problems, MAX_PROBLEMS + 1)), MAX_LINE // 2
    if len(lines) > MAX_PROBLEMS:
        lines[-1] = "There are more problems. Correct these first."
    shown = [line if len(line) <= MAX_LINE else f"{line[:half]}...{line[-half:]}" for line in lines]
    return InputError("\n".join(shown))


def check_length(document: Document, key: str) -> None:
    """Refuse more `stages` or `gates` than can be checked against each other quickly."""
    entries = document.data.get(key)
    if isinstance(entries, list) and len(entries) > MAX_ENTRIES:
        raise document.error((key,), f"the recipe has over {MAX_ENTRIES} {key}. Divide it.")


def check_stage_entry(entry: Mapping[str, Any], info: ValidationInfo) -> Stage:
    """For a validator of options that hold stages: check one, or raise `ValueError`."""
    options = {key: value for key, value in entry.items() if key not in ("uses", "cache")}
    document = Document((info.context or {}).get("folder", Path.cwd()) / "recipe", entry)
    try:
        stage = registry().find(Stage, str(entry.get("uses")))
        check(stage.options, options, document, (), f"stage '{stage.name}'")
    except InputError as error:
        raise ValueError(str(error).replace(f"{document.where(())}: ", "")) from error
    return stage


def _key_of(details: ErrorDetails, values: Any) -> Key:
    """pydantic's location, without the names of union members and validators."""
    key: list[str | int] = []
    for part in details["loc"]:
        is_list = isinstance(values, list) and isinstance(part, int) and part < len(values)
        if is_list or (isinstance(values, Mapping) and part in values):
            key.append(part)
            values = values[part]
    missing = details["type"] == "missing" and isinstance(details["loc"][-1], str)
    return (*key, details["loc"][-1]) if missing else tuple(key)


def _explain(
    found: list[ErrorDetails], key: Key, kind: type[BaseModel], subject: str, extra: Sequence[str]
) -> str:
    dotted = ".".join(map(str, key))
    types = {details["type"] for details in found}
    if "extra_forbidden" in types:
        choices = [*_field_names(kind, key), *(extra if len(key) == 1 else ())]
        hint = suggest(str(key[-1]), choices) if choices else "Remove it."
        return f"{subject} has no option '{dotted}'. {hint}"
    if "missing" in types and isinstance(key[-1], str):
        return f"{subject} needs the key '{dotted}'. Add it."
    where = f"'{dotted}' of {subject}" if key else subject
    if own := [details["msg"] for details in found if details["type"] == "value_error"]:
        sentence = own[0].removeprefix("Value error, ")
        return f"{where}: {sentence}" + ("" if sentence.endswith((".", "?")) else ".")
    wanted = " or ".join(dict.fromkeys(map(_wanted, found)))
    return f"{where} {wanted}, not {found[0]['input']!r:.80}."


def _wanted(details: ErrorDetails) -> str:
    if details["type"] in ("model_type", "dict_type"):
        return "should be a mapping"
    if details["type"] in ("tuple_type", "list_type"):
        return "should be a list"
    message = details["msg"].split(", unable to")[0].replace(" after validation", "")
    _, should, rest = message.partition("should")
    return should + rest if should else f"is wrong: {message}"


def _field_names(kind: type[BaseModel], key: Key) -> list[str]:
    """The keys allowed beside `key`."""
    annotations: list[Any] = [kind]
    for part in key[:-1]:
        fields = _fields(annotations)
        annotations = [fields[part]] if part in fields else annotations
    return list(_fields(annotations))


def _fields(annotations: Sequence[Any]) -> dict[Any, Any]:
    fields: dict[Any, Any] = {}
    for annotation in annotations:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            fields |= {f.alias or name: f.annotation for name, f in annotation.model_fields.items()}
        else:
            fields |= _fields(getattr(annotation, "__args__", ()))
    return fields
