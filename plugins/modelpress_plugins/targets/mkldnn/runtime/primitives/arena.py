"""Memory for the values that never leave a segment. Reuse keeps it in the CPU's caches."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence

import torch

ALIGNMENT = 64


class Buffer:
    """Bytes that are needed from the call numbered `first` to the call numbered `last`."""

    def __init__(self, size: int) -> None:
        self.size = -(-size // ALIGNMENT) * ALIGNMENT
        self.first = self.last = -1

    def used_at(self, time: int) -> None:
        self.first, self.last = time if self.first < 0 else self.first, time


def lay_out(buffers: Sequence[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Offsets at which no two that are needed at once overlap, and the size of it all."""
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        live = sorted((held for held in live if held.last >= buffer.first), key=offsets.__getitem__)
        offset = 0
        for held in live:
            if offset + buffer.size <= offsets[held]:
                break
            offset = offsets[held] + held.size
        offsets[buffer] = offset
        live.append(buffer)
    return offsets, max((offset + buffer.size for buffer, offset in offsets.items()), default=0)


class Arena:
    """One for each thread, shared by all its segments, and freed with the last of them."""

    _of_thread = threading.local()

    def __init__(self) -> None:
        self._size = self._address = 0

    @classmethod
    def current(cls) -> Arena:
        known = getattr(cls._of_thread, "arena", None)
        arena: Arena | None = known and known()
        if arena is None:
            arena = cls()
            cls._of_thread.arena = weakref.ref(arena)
        return arena

    def reserve(self, size: int) -> int:
        """The address of at least that many bytes. What was there before may be gone."""
        if size > self._size:
            block = torch.empty(size, dtype=torch.uint8, device="cpu")
            self._block, self._size, self._address = block, size, block.data_ptr()
        return self._address
