"""From the categories of a detection data set to the model's own class indices."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from modelpress.api import InputError, suggest
from modelpress_plugins.sources.data.classes import Given, plain_name


def category_classes(
    names: Mapping[int, str],
    used: Collection[int],
    labels: Sequence[str] | None,
    given: Given,
    path: Path,
    notes: list[str],
) -> dict[int, int]:
    """The class of each `used` category: from `data.classes`, else by name, else by id.

    An id is trusted only if no name shows that the two count in different ways.
    """
    if unknown := [key for key in given if plain_name(key) not in map(plain_name, names.values())]:
        raise InputError(
            f"data.classes names '{unknown[0]}', which is no category of {path}. "
            + suggest(unknown[0], list(names.values()))
        )
    stated = {plain_name(name): target for name, target in given.items()}
    classes: dict[int, int] = {}
    for id, name in names.items():
        target = stated.get(plain_name(name), name)
        found = [target] if isinstance(target, int) else _named(target, labels or ())
        if len(found) == 1 or id in found:
            classes[id] = found[0] if len(found) == 1 else id
        elif id in used and (found or plain_name(name) in stated):
            cause = f"could be class {' or '.join(map(str, found))}" if found else "is no label"
            raise InputError(
                f"{path}: the category '{name}' stands for '{target}', which {cause} of the "
                "model. Give its class index in data.classes."
            )
    if not (left := sorted(id for id in used if id not in classes)):
        return classes
    first, shifted = names[left[0]], [id for id in classes if classes[id] != id]
    if shifted or (labels is not None and not all(0 <= id < len(labels) for id in left)):
        raise InputError(
            f"{path}: the category '{first}' is not among the model's labels, and the ids are not "
            f"its class indices. Give its class in data.classes, as in {{{first}: 0}}. "
            + (suggest(first, labels) if labels else "Or name the classes in model.labels.")
        )
    taken = f"{left[0]} ('{labels[left[0]]}')" if labels else left[0]
    notes.append(
        f"{path}: {len(left)} categories are matched by their ids, as the model has no such "
        f"labels: '{first}' is taken for the class {taken}. If that is wrong, set model.labels or "
        "data.classes."
    )
    return classes | {id: id for id in left}


def _named(name: str, labels: Sequence[str]) -> list[int]:
    exact = [index for index, label in enumerate(labels) if label == name]
    return exact or [i for i, label in enumerate(labels) if plain_name(label) == plain_name(name)]
