"""What `conll` and `squad` share: reading a file of records, and making samples of long texts."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelpress.api import AbstractModel, InputError, Samples, WindowTokenizer, task_of
from modelpress_plugins.sources.data.inputs import check_batch_axis
from modelpress_plugins.sources.data.samples import ListedSamples
from modelpress_plugins.sources.data.tables import column_key, read_text
from modelpress_plugins.sources.data.text import text_encoder

MOST_MEGABYTES = 500

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_SPACE = re.compile(r"\s*")


def read_file(path: Path, encoding: str) -> str:
    if path.is_file() and path.stat().st_size > MOST_MEGABYTES * 10**6:
        raise InputError(f"{path} is larger than {MOST_MEGABYTES} MB. Give a part of it.")
    return read_text(path, encoding)


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl", ".ndjson") or bool(_JSON.match(text))


def json_records(text: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects in a file, one after another or in an array, each with where it stands."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while (space := _SPACE.match(text, position)) and (start := space.end()) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"{error.msg} at line {error.lineno}, column {error.colno}"
            raise InputError(f"{path}:{line} is not valid JSON ({cause}). Fix it.") from error
        except (RecursionError, ValueError) as error:
            raise InputError(
                f"{path}:{line} is nested too deeply, or has too long a number. Fix it."
            ) from error
        if isinstance(value, list):
            places = (f"{path}, record {number}" for number in range(1, len(value) + 1))
            yield from ((at, as_record(item, at)) for at, item in zip(places, value, strict=True))
        else:
            yield f"{path}:{line}", as_record(value, f"{path}:{line}")
        line += text.count("\n", start, position)


def as_record(value: Any, where: str) -> dict[str, Any]:
    """With its keys as `column_key` spells them."""
    if not isinstance(value, dict):
        raise InputError(f"{where} is {value!r:.40}, not a JSON object. Fix or remove it.")
    return {column_key(key): item for key, item in value.items()}


def checked_text(value: Any, what: str, where: str) -> str:
    if not isinstance(value, str) or not value.strip():
        fault = "is missing or empty" if value is None or isinstance(value, str) else "is no text"
    elif re.search("[\ud800-\udfff]", value):
        fault = "has half of a Unicode character, as left by cutting a text short"
    else:
        return value
    raise InputError(f"{where}: {what} {fault}. Fix or remove the record.")


def check_task(model: AbstractModel, task: str, path: Path) -> None:
    if (actual := task_of(model).task.name) != task:
        raise InputError(
            f"{path} is labelled for the task '{task}', and the model's task is '{actual}'. Set "
            "model.task, or set data.labelled to false."
        )


def span_samples(
    texts: Sequence[Any],
    labels: Sequence[Mapping[str, Any]] | None,
    model: AbstractModel,
    path: Path,
    notes: Sequence[str],
) -> Samples:
    """A batch of fixed size has no rows for further windows, so labelled texts must fit in one."""
    check_batch_axis(model)
    if not texts:
        raise InputError(f"{path} has no samples. Add some.")
    encode, tokenizer = text_encoder(model), task_of(model).tokenize
    encode(texts[:1])
    if labels is None:
        return ListedSamples(texts, encode, None, notes)
    if not isinstance(tokenizer, WindowTokenizer):
        raise InputError(
            f"the labels of {path} need the model's own tokenizer.json, to find where its tokens "
            "stand in a text. Save a fast tokenizer in the model's folder and remove any "
            "model.preprocess, or set data.labelled to false."
        )
    kept = list(range(len(texts)))
    if isinstance(model.inputs[0].shape[0], int):
        kept = [number for number in kept if len(tokenizer.windows(texts[number])) == 1]
    if left_out := len(texts) - len(kept):
        note = (
            f"{left_out} of the {len(texts)} samples in {path} are left out: they need several "
            "windows, which a batch of fixed size cannot hold. To measure them, make the batch "
            "dynamic in model.inputs, or the length greater."
        )
        if not kept:
            raise InputError(note)
        notes = [*notes, note]
    return ListedSamples([texts[n] for n in kept], encode, np.array(labels, object)[kept], notes)
