"""Telling kinds of model file apart by content, as `.pt` and `.pth` may be any of PyTorch's."""

import zipfile
from pathlib import Path
from typing import Literal

from modelpress.api import InputError, describe

Kind = Literal["torchscript", "exported", "checkpoint", "safetensors", "onnx"]

_KIND_BY_MEMBER: dict[str, Kind] = {
    "constants.pkl": "torchscript",
    "archive_format": "exported",
    "serialized_exported_program.json": "exported",
    "data.pkl": "checkpoint",
}
_PICKLE = b"\x80"
_ONNX = b"\x08"
"""Protobuf's tag for the first field, which is the version of the format."""
_GIT_LFS_POINTER = b"version https://git-lfs"


def kind_of(path: Path) -> Kind:
    try:
        with path.open("rb") as file:
            head = file.read(32)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Name the model's file.") from error
    if head.startswith(b"PK\x03\x04"):
        members = _members(path)
        for member, kind in _KIND_BY_MEMBER.items():
            if member in members:
                return kind
    elif head[4:9] == b"\0\0\0\0{":
        return "safetensors"
    elif head.startswith(_PICKLE):
        return "checkpoint"
    elif head.startswith(_GIT_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer, not the model. Run: git lfs pull")
    elif not head:
        raise InputError(f"{path} is empty. Save or download it again.")
    elif head.startswith(_ONNX) or path.suffix.lower() == ".onnx":
        return "onnx"
    raise InputError(
        f"{path} is not a PyTorch file or an ONNX file, or is damaged. Give an ONNX, TorchScript "
        "or .pt2 file as model.path, or a checkpoint or safetensors file as model.weights."
    )


def damaged(path: Path, cause: str) -> InputError:
    first_line = cause.partition("\n")[0]
    return InputError(f"{path} is truncated or damaged ({first_line}). Save or download it again.")


def _members(path: Path) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            # torch never checks the sums, and a changed byte among the weights would load well.
            for member in members:
                if member.CRC:
                    _read_through(archive, member)
    except Exception as error:  # A damaged archive raises whatever its bytes lead to.
        raise damaged(path, describe(error)) from error
    # Cut short, a .pt2 file can end with the index of a checkpoint that is stored inside it.
    if not any(member.header_offset == 0 for member in members):
        raise damaged(path, "the archive's index is missing")
    return {member.filename.split("/", 1)[-1] for member in members}


def _read_through(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    with archive.open(member) as file:
        while file.read(2**20):
            pass
