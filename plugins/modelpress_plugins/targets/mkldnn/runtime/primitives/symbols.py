"""Finding the functions that a loaded ELF library has but does not export."""

import mmap
from pathlib import Path

import numpy as np


def _struct(size: int, /, **fields: tuple[str, int]) -> np.dtype[np.void]:
    """A record of that many bytes, from the format and the offset of each field that is read."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": size})


_MAGIC = b"\x7fELF\x02\x01"
"""64 bits, little-endian."""
_HEADER = _struct(64, sections=("<u8", 40), count=("<u2", 60))
_SECTION = _struct(
    64, type=("<u4", 4), address=("<u8", 16), offset=("<u8", 24), size=("<u8", 32), link=("<u4", 40)
)
_SYMBOL = _struct(24, name=("<u4", 0), info=("u1", 4), section=("<u2", 6), address=("<u8", 8))
_SYMBOL_TABLE = 2
_FUNCTION = 2


def function_addresses(library: Path, prefix: str) -> dict[str, int]:
    """Where this process has each function whose name starts with `prefix`, by the rest of it.

    Empty for a library that is stripped, not loaded, or replaced on disk since it was loaded.
    """
    try:
        mappings = _executable_mappings(library.resolve())
        with library.open("rb") as file:
            image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return {}
    return {
        name.removeprefix(prefix): start + offset - span.start
        for name, offset in _function_offsets(image, prefix.encode()).items()
        for start, span in mappings
        if offset in span
    }


def _executable_mappings(library: Path) -> list[tuple[int, range]]:
    """Each one's address, and the part of the file that it holds.

    Linux writes "(deleted)" after the path of a file that was replaced, so that none matches.
    """
    found = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, offset, _, _, *path = line.split(maxsplit=5)
        if path == [bytes(library)] and b"x" in permissions:
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            found.append((start, range(int(offset, 16), int(offset, 16) + end - start)))
    return found


def _function_offsets(image: mmap.mmap, prefix: bytes) -> dict[str, int]:
    """With NumPy, since torch's table has half a million entries."""
    if image[: len(_MAGIC)] != _MAGIC:
        return {}
    (header,) = np.frombuffer(image, _HEADER, 1)
    sections = np.frombuffer(image, _SECTION, header["count"], header["sections"])
    offsets = {}
    for table in sections[sections["type"] == _SYMBOL_TABLE]:
        symbols = np.frombuffer(image, _SYMBOL, table["size"] // _SYMBOL.itemsize, table["offset"])
        symbols = symbols[(symbols["info"] & 15 == _FUNCTION) & (symbols["section"] != 0)]
        names = int(sections[table["link"]]["offset"])
        letters = np.frombuffer(image, np.uint8, offset=names)
        for index, letter in enumerate(prefix):
            symbols = symbols[letters[symbols["name"] + index] == letter]
        for name, _, index, address in symbols.tolist():
            start, section = names + name, sections[index]
            offset = address - int(section["address"]) + int(section["offset"])
            offsets[image[start : image.find(b"\0", start)].decode()] = offset
    return offsets
