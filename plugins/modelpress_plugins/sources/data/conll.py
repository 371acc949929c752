"""Tagged words as samples, with their tags in the model's terms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import AbstractModel, InputError, Samples, split_tag, suggest
from modelpress_plugins.sources.data.conll_files import Sentence, is_tag, read_sentences
from modelpress_plugins.sources.data.span_files import check_task, read_file, span_samples
from modelpress_plugins.sources.data.span_options import ConllOptions

_WITHHELD = ("_", "-", -1, None)
"""What test sets have in place of their tags."""


def load(options: ConllOptions, model: AbstractModel) -> Samples:
    path = options.path
    own = {kind.casefold(): kind for _, kind in map(split_tag, model.labels or ()) if kind}
    names = own | {name.casefold(): _renamed(to, own) for name, to in options.classes.items()}
    sentences = read_sentences(read_file(path, options.encoding), options, names)
    texts, notes = [" ".join(sentence.words) for sentence in sentences], list[str]()
    labels = _labels(sentences, names, options, model, notes) if options.labelled else None
    if options.labelled and labels is None:
        notes = [f"{path} has no tagged entities, which f1 needs; see data.tag_column."]
    return span_samples(texts, labels, model, path, notes)


def _renamed(name: str, own: Mapping[str, str]) -> str:
    if (kind := split_tag(name)[1]) and kind.casefold() not in own:
        raise InputError(
            f"data.classes names '{name}', which is none of the model's entity types. "
            + suggest(name, list(own.values()))
        )
    return own.get(kind.casefold(), "")


def _labels(
    sentences: Sequence[Sentence],
    names: Mapping[str, str],
    options: ConllOptions,
    model: AbstractModel,
    notes: list[str],
) -> list[dict[str, Any]] | None:
    """For each sentence: where its `words` start and end, their `tags`, and the `types` scored."""
    if all(tag in _WITHHELD for sentence in sentences for tag in sentence.tags or ()):
        return None
    check_task(model, "token-classification", options.path)
    if model.labels is None:
        raise InputError(
            f"the model's tags have no names, so those of {options.path} cannot be matched with "
            "them. Give them in model.labels, in order, or set data.labelled to false."
        )
    reader = _TagReader(names, options.tags or model.labels, model.labels)
    tagged = list(map(reader.read, sentences))
    if reader.met_numbers and not options.tags:
        notes.append(
            f"the tags of {options.path} are numbers, which are read in the model's order: "
            f"{', '.join(model.labels):.200}. If the data has another, list it in data.tags."
        )
    if not (found := {kind for tags in tagged for _, kind in tags if kind}):
        return None
    types = _scored_types(found, set(names.values()) - {""}, options, notes)
    return [
        {
            "words": _extents(sentence.words),
            "tags": np.array([f"{p or 'I'}-{kind}" if kind in types else "O" for p, kind in tags]),
            "types": types,
        }
        for sentence, tags in zip(sentences, tagged, strict=True)
    ]


class _TagReader:
    """From a tag as the file has it to its prefix and its type, by the model's name if it can."""

    def __init__(
        self, names: Mapping[str, str], by_number: Sequence[str], own: Sequence[str]
    ) -> None:
        self._names, self._by_number, self._own = names, by_number, own
        self._needs_prefix = any(split_tag(tag)[0] for tag in own)
        self.met_numbers = False

    def read(self, sentence: Sentence) -> list[tuple[str, str]]:
        if sentence.tags is None:
            raise InputError(
                f"{sentence.places[0]} has no tag, though other records have. Tag all of them, or "
                "set data.labelled to false."
            )
        return list(map(self._tag, sentence.tags, sentence.places))

    def _tag(self, tag: Any, where: str) -> tuple[str, str]:
        name = str(tag).removesuffix(".0") if isinstance(tag, float) else str(tag).strip()
        if name.isdecimal() and not (isinstance(tag, str) and name in self._own):
            if len(name) > 9 or int(name) >= len(self._by_number):
                raise InputError(
                    f"{where} has the tag {name:.20}, and the tags are 0 to "
                    f"{len(self._by_number) - 1}. Correct it, or list their names in data.tags."
                )
            tag = name = self._by_number[int(name)]
            self.met_numbers = True
        prefix, kind = split_tag(name)
        is_known = is_tag(name) or kind.casefold() in self._names or not self._needs_prefix
        if not (isinstance(tag, str) and name and is_known):
            raise InputError(
                f"{where} has the tag {tag!r:.40}, which is not O and does not start as B-PER or "
                "I-PER do. Correct it, or choose another column with data.tag_column."
            )
        return prefix, self._names.get(kind.casefold(), kind)


def _scored_types(
    found: set[str], own: set[str], options: ConllOptions, notes: list[str]
) -> list[str]:
    """A type that one side lacks would count against the source and every build alike."""
    path = options.path
    if not found & own:
        raise InputError(
            f"{path} has the entity types {_listed(found)}, and the model has {_listed(own)}. "
            "Match them in data.classes, as in {PERSON: PER}, or set data.tag_column."
        )
    if options.all_types:
        return sorted(found | own)
    if own - found:
        notes.append(
            f"{path} has no entity of the model's type(s) {_listed(own - found)}, so f1 leaves "
            "those out. To count them as errors, set data.all_types."
        )
    if found - own:
        notes.append(
            f"the model has no tag for {_listed(found - own)} in {path}, so f1 takes those words "
            "for O. Rename them in data.classes, or set data.all_types to count them as missed."
        )
    return sorted(found & own)


def _listed(types: set[str]) -> str:
    return f"{', '.join(sorted(types)):.200}"


def _extents(words: Sequence[str]) -> Any:
    """Where each word starts and ends, once they are joined by spaces."""
    lengths = np.array(list(map(len, words)))
    ends = np.cumsum(lengths + 1) - 1
    return np.stack([ends - lengths, ends], axis=1)
