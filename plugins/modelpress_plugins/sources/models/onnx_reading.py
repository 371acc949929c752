"""Reading an ONNX file, and checking the files that it keeps weights in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from modelpress.api import InputError, describe
from modelpress_plugins.sources.models.archives import damaged


def read_proto(path: Path) -> onnx.ModelProto:
    """The model without its external data."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # A damaged file raises whatever its bytes lead to.
        raise damaged(path, describe(error)) from error
    if not proto.graph.output or not proto.opset_import:
        raise damaged(path, "it has no outputs, or names no opset")
    return proto


def external_files(proto: onnx.ModelProto, path: Path) -> list[Path]:
    """The files that hold its tensors. Each must lie in the model's folder, and be long enough."""
    folder, files = path.parent.resolve(), set()
    for tensor in messages_in(proto, onnx.TensorProto):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, numbers = entries.get("location", ""), ("offset", "length")
        sizes = [entries.get(key, "0") for key in numbers]
        is_usable = isinstance(location, str) and "\0" not in location
        if (
            len(entries) < len(tensor.external_data)
            or not is_usable
            or not all(map(str.isdecimal, map(str, sizes)))
        ):
            raise damaged(path, f"it does not say where '{tensor.name}' is")
        file = (folder / location).resolve()
        if Path(location).is_absolute() or not file.is_relative_to(folder):
            raise InputError(
                f"{path} keeps '{tensor.name}' in '{location}', which is no relative path that "
                "stays in its own folder. Nothing else is read, even through a link. Save the "
                "model with its data beside it."
            )
        if not file.is_file():
            raise InputError(
                f"{path} keeps '{tensor.name}' in '{location}', and {folder} has no such file. "
                "Put the two in one folder, as files and not as links."
            )
        if file.stat().st_size < sum(map(int, sizes)):
            raise damaged(file, f"it ends before '{tensor.name}' does")
        files.add(file)
    return sorted(files)


def messages_in(message: Any, kind: type) -> Iterator[Any]:
    """Every tensor or node, wherever it stands: in subgraphs, functions and attributes too."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        return
    for field, content in message.ListFields():
        if field.message_type is not None:
            for part in [content] if hasattr(content, "ListFields") else content:
                yield from messages_in(part, kind)
