"""Finding the functions that a loaded ELF library has but does not export."""

import mmap
from pathlib import Path

import numpy as np

_MAGIC = b"\x7fELF\x02\x01"
"""64 bits, little-endian."""
_HEADER = np.dtype({"names": ["sections", "count"], "formats": ["<u8", "<u2"], "offsets": [40, 60]})
_SECTION = np.dtype(
    {
        "names": ["type", "address", "offset", "size", "link"],
        "formats": ["<u4", "<u8", "<u8", "<u8", "<u4"],
        "offsets": [4, 16, 24, 32, 40],
        "itemsize": 64,
    }
)
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "section", "address"],
        "formats": ["<u4", "u1", "<u2", "<u8"],
        "offsets": [0, 4, 6, 8],
        "itemsize": 24,
    }
)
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
