"""Questions with their contexts and answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelpress.api import AbstractModel, InputError, Samples, task_of
from modelpress_plugins.sources.data.span_files import (
    as_record,
    check_task,
    checked_text,
    is_json,
    json_records,
    read_file,
    span_samples,
)
from modelpress_plugins.sources.data.span_options import SquadOptions

Record = tuple[str, dict[str, Any]]


def load(options: SquadOptions, model: AbstractModel) -> Samples:
    path, text = options.path, read_file(options.path, options.encoding)
    if not is_json(text, path):
        raise InputError(
            f"{path} is not JSON. Give SQuAD's format, or JSON Lines with question, context and "
            "answers. For a table of questions and contexts, give `uses: text`."
        )
    records = list(_questions(text, path))
    texts = [
        tuple(checked_text(record.get(key), f"the {key}", where) for key in ("question", "context"))
        for where, record in records
    ]
    if not options.labelled:
        return span_samples(texts, None, model, path, [])
    answers = [_answers(record, where) for where, record in records]
    if not any(answers) and not any(record.get("is impossible") is True for _, record in records):
        return span_samples(texts, None, model, path, [f"{path} has no answers, which f1 needs."])
    if None in answers:
        raise InputError(
            f"{records[answers.index(None)][0]} has no `answers`, though others have. Give an "
            "empty list if the context has none, or set data.labelled to false."
        )
    check_task(model, "question-answering", path)
    notes = []
    if answers.count([]) and not task_of(model).options.handle_impossible_answer:
        notes.append(
            f"{answers.count([])} questions in {path} have no answer, and the model always gives "
            "one. If it can abstain, set handle_impossible_answer in model.task."
        )
    return span_samples(texts, [{"answers": right} for right in answers], model, path, notes)


def is_squad(record: dict[str, Any]) -> bool:
    return "data" in record or "paragraphs" in record or {"question", "context"} <= record.keys()


def _questions(text: str, path: Path) -> Iterator[Record]:
    for where, record in json_records(text, path):
        if "data" in record and "question" not in record:
            for number, item in enumerate(_listed(record, "data", where), start=1):
                place = f"{path}, item {number} of data"
                yield from _flattened(as_record(item, place), place)
        else:
            yield from _flattened(record, where)


def _flattened(record: dict[str, Any], where: str) -> Iterator[Record]:
    """The questions of an article, of a paragraph, or the one that the record is."""
    if "paragraphs" in record:
        for number, item in enumerate(_listed(record, "paragraphs", where), start=1):
            place = f"{where}, paragraph {number}"
            yield from _asked_of(as_record(item, place), place)
    elif "qas" in record:
        yield from _asked_of(record, where)
    else:
        yield where, record


def _asked_of(paragraph: dict[str, Any], where: str) -> Iterator[Record]:
    for number, item in enumerate(_listed(paragraph, "qas", where), start=1):
        question = as_record(item, place := f"{where}, question {number}")
        place += f" (id {question['id']!s:.40})" if "id" in question else ""
        yield place, {"context": paragraph.get("context"), **question}


def _listed(record: dict[str, Any], key: str, where: str) -> list[Any]:
    if not isinstance(items := record.get(key), list):
        raise InputError(f"{where} has no list called `{key}`. Fix or remove it.")
    return items


def _answers(record: dict[str, Any], where: str) -> list[str] | None:
    """The right answers' texts. Where they start is not needed to score them."""
    if record.get("is impossible") is True:
        return []
    if (given := record.get("answers", record.get("answer"))) is None:
        return None
    texts: list[Any] = []
    for item in given if isinstance(given, list) else [given]:
        text = as_record(item, where).get("text") if isinstance(item, dict) else item
        texts += text if isinstance(text, list) else [text]
    answers = [checked_text(text, "an answer's text", where) for text in texts if text != ""]
    context = _plain(record["context"])
    if strays := [answer for answer in answers if _plain(answer) not in context]:
        raise InputError(
            f"{where}: the answer {strays[0]!r:.60} is not in the context. Fix or remove it."
        )
    return answers


def _plain(text: str) -> str:
    return "".join(text.casefold().split())
