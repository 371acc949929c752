"""Writing operators as a .tflite file, through the schema's classes."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from modelpress.api import Array, StageError
from modelpress_plugins.targets.litert.operators import Operand, Operator
from modelpress_plugins.targets.litert.versions import needed_release, version_of

SIGNATURE = "serving_default"
_ALIGNMENT = 16
_LARGEST_WEIGHTS = 2**31 - 2**26
"""A flatbuffer's offsets end at 2 GiB, and the operators need some of that."""

_OPTIONS = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2DOptions"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "ReducerOptions"),
    "BATCH_MATMUL": "BatchMatMulOptions",
}
"""The tables that are not named after their operator."""
_ENUMS = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "outType": schema.TensorType,
    "outputType": schema.TensorType,
}
"""The options whose values rules give by name."""


class AlignedBuffer(schema.BufferT):
    """The schema's own class aligns data to one byte, and kernels read it in place."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def table(kind: type, **fields: Any) -> Any:
    made = kind()
    for name, value in fields.items():
        if not hasattr(made, name):
            raise StageError(f"LiteRT's {kind.__name__.removesuffix('T')} has no field '{name}'.")
        setattr(made, name, value)
    return made


def packed(model: schema.ModelT) -> bytes:
    weights = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    if weights > _LARGEST_WEIGHTS:
        raise StageError(
            f"the weights take {weights / 2**30:.1f} GiB, and model.tflite holds under 2. Use "
            "`precision: fp16`, quantize the model, or use the onnx target."
        )
    builder = flatbuffers.Builder(weights + 2**16)
    builder.Pad(_ALIGNMENT)  # XNNPACK may read this far past the file's last constant.
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class ModelFile:
    """`inputs` and `outputs` are by their names in the signature.

    `sizes` are the shapes that inputs have until they are resized.
    """

    def __init__(
        self,
        operators: Sequence[Operator],
        inputs: Mapping[str, Operand],
        outputs: Mapping[str, Operand],
        sizes: Mapping[Operand, Sequence[int]],
    ) -> None:
        used = (x for operator in operators for x in (*operator.inputs, *operator.outputs))
        self.indices = {x: at for at, x in enumerate(dict.fromkeys([*inputs.values(), *used]))}
        self._buffers = [AlignedBuffer()]
        self._by_content: dict[bytes, int] = {}
        self._codes: dict[tuple[str, int], int] = {}
        names = {operand: name for name, operand in outputs.items()}
        subgraph = table(
            schema.SubGraphT,
            name="main",
            tensors=[self._tensor(x, names.get(x, x.name), sizes.get(x)) for x in self.indices],
            operators=list(map(self._operator, operators)),
            inputs=[self.indices[x] for x in inputs.values()],
            outputs=[self.indices[x] for x in outputs.values()],
        )
        signature = table(
            schema.SignatureDefT,
            signatureKey=SIGNATURE,
            inputs=self._named(inputs),
            outputs=self._named(outputs),
        )
        release = "{}.{}.0".format(*needed_release(operators)).encode().ljust(16, b"\0")
        needs = self._buffer(np.frombuffer(release, np.uint8))
        self.model = table(
            schema.ModelT,
            version=3,
            description="modelpress",
            operatorCodes=[_operator_code(*key) for key in self._codes],
            subgraphs=[subgraph],
            buffers=self._buffers,
            signatureDefs=[signature],
            metadata=[table(schema.MetadataT, name="min_runtime_version", buffer=needs)],
        )

    def _named(self, operands: Mapping[str, Operand]) -> list[schema.TensorMapT]:
        return [
            table(schema.TensorMapT, name=name, tensorIndex=self.indices[operand])
            for name, operand in operands.items()
        ]

    def _buffer(self, data: Array) -> int:
        """Equal constants, such as tied weights, share one."""
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        key = hashlib.sha256(content.data).digest()
        if key not in self._by_content:
            self._by_content[key] = len(self._buffers)
            self._buffers.append(table(AlignedBuffer, data=content))
        return self._by_content[key]

    def _tensor(self, x: Operand, name: str, sizes: Sequence[int] | None) -> schema.TensorT:
        tensor = table(
            schema.TensorT,
            name=name,
            type=getattr(schema.TensorType, x.dtype.upper()),
            shape=list(sizes or (1 if size is None else size for size in x.shape)),
            hasRank=True,
            buffer=0 if x.data is None else self._buffer(x.data),
        )
        if None in x.shape:
            tensor.shapeSignature = [-1 if size is None else size for size in x.shape]
        if x.quantization is not None:
            scales, zero_point, axis = x.quantization
            tensor.quantization = table(
                schema.QuantizationParametersT,
                scale=np.array(scales, np.float32),
                zeroPoint=np.full(len(scales), zero_point, np.int64),
                quantizedDimension=axis,
            )
        return tensor

    def _operator(self, operator: Operator) -> schema.OperatorT:
        key = operator.code, version_of(operator).number
        made = table(
            schema.OperatorT,
            opcodeIndex=self._codes.setdefault(key, len(self._codes)),
            inputs=[self.indices[x] for x in operator.inputs],
            outputs=[self.indices[x] for x in operator.outputs],
        )
        if operator.options:
            kind = _OPTIONS.get(operator.code, f"{operator.code.title().replace('_', '')}Options")
            fields = {
                name: getattr(_ENUMS[name], value.upper()) if name in _ENUMS else value
                for name, value in operator.options.items()
            }
            made.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            made.builtinOptions = table(getattr(schema, f"{kind}T"), **fields)
        return made


def _operator_code(code: str, version: int) -> schema.OperatorCodeT:
    number = getattr(schema.BuiltinOperator, code)
    short = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return table(
        schema.OperatorCodeT, builtinCode=number, deprecatedBuiltinCode=short, version=version
    )
