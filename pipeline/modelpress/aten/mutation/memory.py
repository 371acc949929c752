"""Mutation without mutation: what each tensor and container of the program holds at present.

A write gives a storage a new value. A view remembers how it was taken from its parent, so it can
be taken again when the parent has changed, and a write to it can be carried up to the storage.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.errors import Inexpressible
from modelpress.aten.mutation.write_back import write_back
from modelpress.ir.graph import Value
from modelpress.ir.nests import map_instances


class Journal:
    """Records writes, so that those of a branch or a loop's body can be collected and undone."""

    def __init__(self) -> None:
        self.clock = 0
        self._open: list[tuple[int, dict[Cell, Any]]] = []

    def is_outer(self, cell: Cell) -> bool:
        """Whether the cell was made before the branch or body that is being captured."""
        return bool(self._open) and cell.born <= self._open[-1][0]

    def note(self, cell: Cell) -> None:
        if self.is_outer(cell):
            self._open[-1][1].setdefault(cell, cell.content)

    def touched(self) -> list[Cell]:
        """The outer cells that have been written since the innermost `undone` began."""
        return list(self._open[-1][1])

    @contextmanager
    def undone(self) -> Iterator[dict[Cell, Any]]:
        """On exit, older cells hold what they held before, and the mapping what they were given."""
        before: dict[Cell, Any] = {}
        after: dict[Cell, Any] = {}
        self._open.append((self.clock, before))
        try:
            yield after
        finally:
            self._open.pop()
            for cell, content in before.items():
                after[cell], cell.content = cell.content, content


class Cell:
    def __init__(self, journal: Journal, content: Any) -> None:
        journal.clock += 1
        self.journal, self.content, self.born = journal, content, journal.clock

    def set(self, content: Any) -> None:
        self.journal.note(self)
        self.content = content


class Box(Cell):
    """A list or dictionary. Its content is replaced, never changed in place."""


class Storage(Cell):
    """The memory of a tensor that is no view. Its content is a value, or None if unknowable."""

    def __init__(self, journal: Journal, content: Value) -> None:
        super().__init__(journal, content)
        self.aliases: list[Storage] = []
        """Storages that are this same memory on some paths through the program only."""

    @property
    def storage(self) -> Storage:
        return self

    root = storage

    def read(self) -> Value:
        if self.content is None:
            raise Inexpressible(
                "it reads a tensor that an in-place op on another one may or may not have changed. "
                "Clone the other tensor before writing to it"
            )
        return self.content

    def write(self, value: Value) -> None:
        self.set(value)
        for alias in self.aliases:
            alias.set(None)


class View:
    """Part of a parent's memory, unless `shares` finds that torch made a copy."""

    def __init__(
        self,
        g: Emitter,
        parent: Storage | View,
        value: Value,
        take: Callable[[Value], Value],
        shares: Callable[[], bool],
    ) -> None:
        self.g, self.parent, self.take, self.shares = g, parent, take, shares
        self.taken_from, self.value = parent.read(), value
        self.root: Storage = parent.root
        self.copy = Storage(self.root.journal, value)

    @property
    def storage(self) -> Storage:
        return self.parent.storage if self.shares() else self.copy

    def read(self) -> Value:
        if self.copy.content is not self.value and not self.shares():
            return self.copy.read()
        if self._is_current():
            return self.value
        if not self.shares():
            return self.copy.read()
        self.taken_from = self.parent.read()
        self.value = self.take(self.taken_from)
        return self.value

    def _is_current(self) -> bool:
        try:
            return self.parent.read() is self.taken_from and self.g.is_visible(self.value)
        except Inexpressible:
            return False  # It matters only if this is no copy, and then reading says so again.

    def write(self, value: Value) -> None:
        if not self.shares():
            self.copy.write(value)
            return
        self.parent.write(write_back(self.g, self.parent.read(), self.take, value))
        self.taken_from, self.value = self.parent.read(), value


class Tensor:
    """A tensor of the program. Ops such as `unsqueeze_` move it to another place."""

    def __init__(self, place: Storage | View) -> None:
        self.place = place

    @property
    def value(self) -> Value:
        return self.place.read()

    def aliasing(self, *storages: Storage) -> Tensor:
        """This tensor, which may be any of these: after a write to one, the other is unknowable."""
        root = self.place.root
        for alias in [alias for storage in storages for alias in (storage, *storage.aliases)]:
            if alias is not root and alias not in root.aliases:
                root.aliases.append(alias)
                alias.aliases.append(root)
        return self


def values_of(item: Any) -> Any:
    """The present value of every tensor in `item`."""
    return map_instances(Tensor, lambda tensor: tensor.value, item)


def unboxed(item: Any) -> Any:
    """The present content of every list and dictionary in `item`."""
    return map_instances(Box, lambda box: unboxed(box.content), item)
