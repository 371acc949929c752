"""From the class names in the data to the model's own class indices.

A name's position among the others is never used: it is wrong whenever a class is absent.
"""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from modelpress.api import AbstractModel, Array, InputError

Given = Mapping[str, int | str]
"""`data.classes`."""

_ASSUMED = (
    "the model has 1,000 classes and no labels, so ImageNet's order is assumed. If it has "
    "another, set model.labels or data.classes."
)


def class_count(model: AbstractModel) -> int | None:
    """How many classes the model scores, if it is a classifier.

    Among several rows of numbers, such as features and scores, the labels tell which is which.
    Without them the widest bounds the indices, and `evaluate` checks the output that it reads.
    """
    widths = [
        output.shape[1]
        for output in model.run(model.random_inputs())
        if output.ndim >= 2 and output.size == len(output) * output.shape[1] > len(output)
    ]
    expected = 1000 if model.labels is None else len(model.labels)
    return expected if expected in widths else max(widths, default=None)


def class_indices(
    named: Iterable[tuple[str, str]], model: AbstractModel, given: Given, notes: list[str]
) -> Array | None:
    """For each name and what carries it, as in "the folder photos/cat", the model's class."""
    if (count := class_count(model)) is None:
        notes.append("the labels are ignored, as no output of the model is a score for each class.")
        return None
    classes, known, indices = _Classes(model, count, given, notes), {}, []
    for name, where in named:
        if name not in known:
            known[name] = classes.index(name, where)
        indices.append(known[name])
    return np.array(indices, np.int64)


class _Classes:
    def __init__(self, model: AbstractModel, count: int, given: Given, notes: list[str]) -> None:
        if model.labels is not None and len(model.labels) != count:
            raise InputError(
                f"model.labels has {len(model.labels)} names, but the model scores {count} "
                "classes. Give one name for each, in order."
            )
        self._own_labels, self._count, self._notes = model.labels, count, notes
        self._given = {plain_name(name): target for name, target in given.items()} | dict(given)

    def index(self, name: str, where: str) -> int:
        target = self._given.get(name, self._given.get(plain_name(name)))
        found = [target] if isinstance(target, int) else self._candidates(target or name)
        if len(found) == 1 and 0 <= found[0] < self._count:
            return found[0]
        if len(found) == 1:
            cause = f"it would be {found[0]}, and the model's classes are 0 to {self._count - 1}"
        elif found:
            cause = f"'{name}' could be class {' or '.join(map(str, found))}"
        elif not self._labels:
            cause = f"the model's {self._count} classes have no names (model.labels gives them)"
        else:
            close = difflib.get_close_matches(
                plain_name(str(target or name)), self._by_synonym, n=1
            )
            cause = f"the model has no class '{target or name}'"
            cause += f" (the closest is '{close[0]}')" if close else ""
        raise InputError(
            f"cannot tell the class of {where}: {cause}. Give its index in data.classes, as in "
            f"{{{name}: 0}}, or set data.labelled to false."
        )

    def _candidates(self, name: str) -> list[int]:
        is_number = re.fullmatch(r"-?\d{1,15}(\.\d*)?([eE]\+\d\d)?", name.strip())
        if is_number and float(name).is_integer() and not self._numbers_are_names:
            # Once the recipe renumbers some classes, a number that it leaves out is a mistake.
            renumbered = any(key.isdigit() for key in self._given)
            return [] if renumbered else [int(float(name))]
        if found := self._by_label.get(plain_name(name)) or self._by_synonym.get(plain_name(name)):
            exact = [index for index in found if self._labels[index] == name]
            return exact or found
        wordnet_id = re.match(r"n\d{8}(?![^\W_])", name.lower())
        return self._by_wordnet_id(wordnet_id[0]) if wordnet_id else []

    def _by_wordnet_id(self, wordnet_id: str) -> list[int]:
        if self._labels and (found := self._by_first_word.get(wordnet_id)):
            return found
        try:
            description = self._imagenet.label_name_to_description(wordnet_id)
        except KeyError:
            return []
        if wordnet_id in self._in_imagenet_order:
            return [self._in_imagenet_order[wordnet_id]]
        found = self._by_label.get(plain_name(description)) or [
            index for name in _synonyms(description) for index in self._by_synonym.get(name, ())
        ]
        # A label that stands where ImageNet has it belongs to that class, and not to a namesake.
        return sorted(set(found) - set(self._in_imagenet_order.values()))

    @cached_property
    def _in_imagenet_order(self) -> dict[str, int]:
        """By WordNet id, the classes that are where ImageNet has them."""
        ids, descriptions = self._imagenet.label_names(), self._imagenet.label_descriptions()
        background = self._count - len(ids)
        if background not in (0, 1) or not self._labels:
            return {}
        agrees = [
            not _synonyms(description).isdisjoint(_synonyms(label))
            for description, label in zip(descriptions, self._labels[background:], strict=True)
        ]
        if sum(agrees) < len(ids) / 2:
            return {}
        # Lists of short names reword some classes. A reworded label is none of ImageNet's own.
        known = {plain_name(description) for description in descriptions}
        return {
            ids[index]: index + background
            for index, agreed in enumerate(agrees)
            if agreed or plain_name(self._labels[index + background]) not in known
        }

    @cached_property
    def _imagenet(self) -> Any:
        from timm.data import ImageNetInfo, infer_imagenet_subset

        return ImageNetInfo(infer_imagenet_subset({"num_classes": self._count}) or "imagenet-1k")

    @cached_property
    def _labels(self) -> Sequence[str]:
        if self._own_labels is None and self._count == 1000:
            self._notes.append(_ASSUMED)
            return list(self._imagenet.label_descriptions())
        return self._own_labels or ()

    @cached_property
    def _numbers_are_names(self) -> bool:
        """Whether labels such as 1 to 5 stars make a number mean something but its index."""
        labels = self._own_labels or ()
        numbered = {label: i for i, label in enumerate(labels) if re.fullmatch(r"-?\d+", label)}
        return len(numbered) > len(labels) / 2 and any(int(n) != i for n, i in numbered.items())

    @cached_property
    def _by_label(self) -> dict[str, list[int]]:
        return _indices([plain_name(label)] for label in self._labels)

    @cached_property
    def _by_synonym(self) -> dict[str, list[int]]:
        return _indices(_synonyms(label) for label in self._labels)

    @cached_property
    def _by_first_word(self) -> dict[str, list[int]]:
        return _indices(plain_name(label).split()[:1] for label in self._labels)


def plain_name(name: str) -> str:
    """The name without its letter case, and with `_` and inner `-` as spaces."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", name).split())


def _synonyms(label: str) -> set[str]:
    return {plain_name(part) for part in label.split(",")}


def _indices(keys_by_index: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, keys in enumerate(keys_by_index):
        for key in keys:
            indices[key].append(index)
    return dict(indices)
