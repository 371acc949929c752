"""Reading and writing a pair of pnnx files, and the bodies of `moduleop` operators beside them."""

import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from modelpress.api import Array, InputError, describe
from modelpress_plugins.targets.pnnx.operators import Malformed, Operator, body_key
from modelpress_plugins.targets.pnnx.param import TensorSource, format_param, parse_param

PARAM, BIN, SCRIPT = "model.pnnx.param", "model.pnnx.bin", "model_pnnx.py"

LARGEST_PARAM = 64 * 2**20
"""Bytes of text. The largest models have about a hundredth of it."""

# What zipfile raises for a damaged archive.
_DAMAGE = (zipfile.BadZipFile, OSError, EOFError, ValueError, OverflowError, RuntimeError)


def write_files(operators: Sequence[Operator], folder: Path) -> dict[str, str]:
    """Write the files. Return the names of those that hold bodies, by their operators' names."""
    (folder / PARAM).write_bytes(format_param(operators).encode())
    with zipfile.ZipFile(folder / BIN, "w") as archive:
        for operator in operators:
            for key, tensor in sorted(operator.tensors.items()):
                # A bare ZipInfo is stored uncompressed and has a fixed date.
                archive.writestr(zipfile.ZipInfo(f"{operator.name}.{key}"), tensor.tobytes())
    bodies: dict[str, str] = {}
    for operator in operators:
        if operator.body is not None:
            bodies[operator.name] = f"moduleop_{len(bodies)}.pnnx.param"
            (folder / bodies[operator.name]).write_bytes(format_param(operator.body).encode())
    return bodies


def read_files(param: Path, bin: Path, bodies: Mapping[str, str] | None = None) -> list[Operator]:
    """Read files of ours or of the real pnnx. Any fault in them is an `InputError`."""
    try:
        archive = zipfile.ZipFile(bin)
    except _DAMAGE as error:
        raise _unreadable(bin, describe(error)) from error
    with archive:
        operators = _read_param(param, _from_archive(archive, bin))
    for operator in operators:
        if bodies and operator.name in bodies:
            path = param.parent / Path(bodies[operator.name]).name
            operator.body = _read_param(path, _from_owner(operator))
    return operators


def _read_param(path: Path, fetch: TensorSource) -> list[Operator]:
    try:
        if path.stat().st_size > LARGEST_PARAM:
            raise Malformed(f"it is larger than {LARGEST_PARAM >> 20} MiB")
        return parse_param(path.read_text(encoding="utf-8-sig") or "\n", fetch)
    except Malformed as error:
        raise _unreadable(path, str(error)[:500]) from error
    except (OSError, UnicodeDecodeError) as error:
        raise _unreadable(path, describe(error)) from error


def _from_archive(archive: zipfile.ZipFile, path: Path) -> TensorSource:
    unread = path.stat().st_size

    def fetch(operator: Operator, key: str, shape: tuple[int, ...], dtype: str) -> Array:
        nonlocal unread
        name = f"{operator.name}.{key}"
        if dtype == "complex32":
            raise Malformed(f"the tensor '{name}' is complex32, which NumPy lacks")
        stored = np.dtype("uint16" if dtype == "bfloat16" else dtype)
        try:
            entry = archive.getinfo(name)
            size = math.prod(shape) * stored.itemsize
            # Entries that overlap or are compressed could fill the memory from a small file.
            unread -= size
            if entry.compress_type != zipfile.ZIP_STORED or entry.file_size != size or unread < 0:
                raise ValueError(f"it does not hold {size} uncompressed bytes")
            tensor = np.frombuffer(bytearray(archive.read(entry)), stored).reshape(shape)
        except KeyError:
            raise _unreadable(path, f"it lacks the tensor '{name}'") from None
        except _DAMAGE as error:
            raise _unreadable(path, f"the tensor '{name}': {error}") from error
        return (tensor.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else tensor

    return fetch


def _from_owner(owner: Operator) -> TensorSource:
    def fetch(operator: Operator, key: str, shape: tuple[int, ...], dtype: str) -> Array:
        tensor = owner.tensors.get(body_key(operator, key))
        if tensor is None or tensor.shape != shape:
            raise Malformed(f"'{owner.name}' has no tensor '{body_key(operator, key)}' of {shape}")
        return tensor

    return fetch


def _unreadable(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not a whole pnnx file ({cause}). Build it again.")
