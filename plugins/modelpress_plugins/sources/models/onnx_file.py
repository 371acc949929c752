"""An ONNX file as the source model. ONNX Runtime says what it computes."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from pydantic import ValidationError

from modelpress.api import AbstractModel, Array, InputError, TensorSpec, suggest
from modelpress_plugins.sources.models.onnx_reading import external_files, messages_in, read_proto

_OBSERVED_AT_ONCE = 200
"""ONNX Runtime holds all the values that it is asked for."""


class OnnxFile(AbstractModel):
    kind: ClassVar[str] = "an ONNX file"
    importer: ClassVar[str | None] = "onnx-import"
    selects_outputs: ClassVar[bool] = True

    outputs: Sequence[str] | None = None
    """The values to give, by name: the file's outputs, or those of any of its nodes."""

    def __init__(self, path: Path) -> None:
        proto = read_proto(path)
        self.path, self._files = path, [path, *external_files(proto, path)]
        self._sizes = {tensor.name: math.prod(tensor.dims) for tensor in proto.graph.initializer}
        given = [value for value in proto.graph.input if value.name not in self._sizes]
        self.inputs = self.declared = [_spec(value, path, value is given[0]) for value in given]
        self.integer_limits = _table_sizes(proto.graph)
        self._sessions: dict[Any, onnxruntime.InferenceSession] = {}
        self._threads: int | None = None

    def read(self) -> ir.Model:
        """The model with just its chosen outputs. External data is read on use."""
        model = ir.serde.deserialize_model(self._proto(self.outputs))
        for graph in (model.graph, *(function.graph for function in model.functions.values())):
            ir.external_data.set_base_dir(graph, self.path.parent)
        return model

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        key = tuple(self.outputs or ()), self._threads
        if key not in self._sessions:
            self._sessions[key] = self._session(self.outputs)
        results = self._sessions[key].run(None, self._feed(inputs))
        for output, result in zip(self._sessions[key].get_outputs(), results, strict=True):
            if not isinstance(result, np.ndarray) or result.dtype.kind not in "fiub":
                raise InputError(
                    f"the output '{output.name}' of {self.path} is a {output.type}, and a build "
                    "gives tensors of numbers. Name those to keep in model.outputs."
                )
        return [np.array(result) for result in results]

    def weights_digest(self) -> str:
        """The file's SHA-256 or, with external data, that of all the files' hashes."""
        digests = []
        for path in self._files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return (
            digests[0] if len(digests) == 1 else hashlib.sha256(str(digests).encode()).hexdigest()
        )

    def behaviour(self) -> tuple[str, bool]:
        """The files are all there is to it."""
        return "", False

    def set_threads(self, count: int) -> None:
        self._threads = count

    def timed_call(self, inputs: Sequence[Array]) -> Callable[[], Any]:
        """With all of ONNX Runtime's optimizations, int8 kernels included."""
        key = "timed", self._threads
        if key not in self._sessions:
            self._sessions = {key: self._session(self.outputs, exact=False)}
        session, feed = self._sessions[key], self._feed(inputs)
        return lambda: session.run(None, feed)

    def observe_layers(self, inputs: Sequence[Array], observe: Callable[[Array], None]) -> bool:
        nodes = [node for node in read_proto(self.path).graph.node if node.op_type != "Constant"]
        names = [name for node in nodes for name in node.output if name]
        shown: list[Any] = list(inputs)
        for start in range(0, len(names), _OBSERVED_AT_ONCE):
            try:
                session = self._session(names[start : start + _OBSERVED_AT_ONCE])
                shown += session.run(None, self._feed(inputs))
            except Exception:  # noqa: BLE001 - it cannot give out every type, and has no base error
                return False
            while shown:
                if isinstance(array := shown.pop(), np.ndarray) and array.dtype.kind in "fiub":
                    observe(array.astype(np.float64))
        return True

    def weight_sizes(self) -> Mapping[str, int]:
        return self._sizes

    def _feed(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """By position, since a recipe may rename the inputs."""
        return {spec.name: np.asarray(x) for spec, x in zip(self.declared, inputs, strict=True)}

    def _proto(self, outputs: Sequence[str] | None) -> onnx.ModelProto:
        proto = read_proto(self.path)
        graph = proto.graph
        known = {value.name: value for value in graph.output}
        made = {name for node in graph.node for name in node.output}
        if unknown := [name for name in outputs or () if name not in known and name not in made]:
            raise InputError(
                f"model.outputs names '{unknown[0]}', which no node of {self.path} gives. "
                + suggest(unknown[0], known)
            )
        if outputs:
            kept = [known.get(name) or onnx.ValueInfoProto(name=name) for name in outputs]
            del graph.output[:]
            graph.output.extend(kept)
        return proto

    def _session(self, outputs: Sequence[str] | None, exact: bool = True) -> Any:
        """If `exact`, quantized layers compute in float: some CPUs' int8 kernels saturate."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads or 0, 4
        options.add_session_config_entry("session.disable_quant_qdq", str(int(exact)))
        model: Path | bytes = self.path
        if outputs:
            model, key = self._proto(outputs).SerializeToString(), "model_external_initializers"
            options.add_session_config_entry(
                f"session.{key}_file_folder_path", str(self.path.parent)
            )
        try:
            return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise self._refusal(" ".join(str(error).split())) from error

    def _refusal(self, complaint: str) -> InputError:
        for node in messages_in(read_proto(self.path), onnx.NodeProto):
            if re.search(
                rf"[ :]{re.escape(node.op_type)}(\(-?\d+\) is not a reg| with domain_v)", complaint
            ):
                op = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
                return InputError(
                    f"{self.path} has the op {op} (node '{node.name or node.output[0]}'), which "
                    "ONNX Runtime does not know. Export the model with ONNX's standard ops."
                )
        return InputError(
            f"ONNX Runtime cannot open {self.path}: {complaint[:500]}\nIt is damaged or invalid, "
            f"or newer than ONNX Runtime {onnxruntime.__version__}. Export it again."
        )


def check_inputs(model: OnnxFile, given: Sequence[TensorSpec]) -> None:
    """A recipe may rename the inputs and fix dynamic sizes. The file decides the rest."""
    names = [spec.name for spec in model.declared]
    for place, (own, spec) in enumerate(zip(model.declared, given, strict=False)):
        sizes = zip(own.shape, spec.shape, strict=False)
        fits = len(own.shape) == len(spec.shape) and all(
            a == b for a, b in sizes if isinstance(a, int)
        )
        is_misplaced = spec.name in names and names.index(spec.name) != place
        is_retyped = "dtype" in spec.model_fields_set and spec.dtype != own.dtype
        if is_misplaced or is_retyped or not (fits or own.shape == (None,)):
            break
    else:
        if len(given) == len(names):
            return
    taken = ", ".join(f"{spec.name} {spec.dtype}{list(spec.shape)}" for spec in model.declared)
    raise InputError(
        f"model.inputs does not fit {model.path}, which takes {taken}. Give them in that order, "
        "and change only dynamic sizes. To change others, export the model again."
    )


def _spec(value: onnx.ValueInfoProto, path: Path, is_first: bool) -> TensorSpec:
    """An input of unknown rank gets one unknown size, so that the host asks for its shape."""
    tensor, shape = value.type.tensor_type, list[int | str | None]()
    for axis, dim in enumerate(tensor.shape.dim):
        name = dim.dim_param if re.search(r"[^\W\d]", dim.dim_param) else None
        name = name or ("batch" if is_first and not axis else f"{value.name}_dim{axis}")
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        shape.append(dim.dim_value if is_fixed else re.sub(r"\W|^(?=\d)", "_", name))
    try:
        dtype = ir.DataType(tensor.elem_type).numpy().name
        return TensorSpec.model_validate(
            {
                "name": value.name,
                "shape": shape if tensor.HasField("shape") else [None],
                "dtype": dtype,
            }
        )
    except (TypeError, ValueError, ValidationError) as error:
        kind = ir.serde.deserialize_type_proto_for_type(value.type)
        raise InputError(
            f"the input '{value.name}' of {path} has the type {kind}, which no build takes. Export "
            "the model with inputs that are floats, signed integers, uint8 or booleans."
        ) from error


def _table_sizes(graph: onnx.GraphProto) -> dict[str, int]:
    """For each input that picks rows of stored tables, how many the shortest has."""
    rows = {tensor.name: tensor.dims[0] for tensor in graph.initializer if tensor.dims}
    names, limits = {value.name for value in graph.input}, dict[str, int]()
    for node in graph.node:
        is_lookup = node.op_type == "Gather" and not any(given.i for given in node.attribute)
        if is_lookup and len(node.input) == 2 and node.input[0] in rows and node.input[1] in names:
            count = rows[node.input[0]]
            limits[node.input[1]] = min(count, limits.get(node.input[1], count))
    return limits
