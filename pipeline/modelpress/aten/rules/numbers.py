"""Reading sizes and numbers out of tensors, and what TorchScript asks about a tensor."""

from typing import Any

import torch

from modelpress.aten.emitting.emitter import Emitter, Operand, is_float
from modelpress.aten.emitting.scalars import Number, compute, convert
from modelpress.aten.rules.table import rule
from modelpress.aten.schemas import SCALAR_TYPES
from modelpress.ir.graph import Value
from modelpress.ops.tensors import torch_dtype


@rule("size", "sym_size")
def size(g: Emitter, input: Value, dim: int | None = None) -> Any:
    return g.sizes(input) if dim is None else g.size(input, dim)


rule("shape")(lambda g, a: g.sizes(a))
rule("dim")(lambda g, input: input.rank)
rule("numel", "sym_numel")(lambda g, input: g.numel(input))
rule("len.Tensor")(lambda g, t: g.size(t, 0))
rule("dtype")(lambda g, a: SCALAR_TYPES.index(torch_dtype(a.dtype)))
rule("device.default")(lambda g, a: torch.device("cpu"))
rule("is_floating_point")(lambda g, input: is_float(input.dtype))
rule("is_complex")(lambda g, input: False)
rule("is_cpu")(lambda g, a: True)
# Keeps a scripted `nn.TransformerEncoder` off its path for nested tensors.
rule("_nested_tensor_from_mask_left_aligned")(lambda g, t, mask: False)
rule("layout")(lambda g, a: 0)
rule("is_cuda", "is_nested", "is_sparse", "is_quantized", "is_meta", "is_mkldnn", "requires_grad")(
    lambda g, a: False
)


@rule("item", "_local_scalar_dense", "ScalarImplicit", takes_numbers=True)
def item(g: Emitter, input: Operand, /) -> Number:
    return g.item(input)


@rule("Int", "IntImplicit", dtype="int64", takes_numbers=True)
@rule("Float", "FloatImplicit", dtype="float64", takes_numbers=True)
@rule("Bool", "is_nonzero", dtype="bool", takes_numbers=True)
def to_number(g: Emitter, input: Operand, /, dtype: str) -> Number:
    return convert(g.item(input), dtype)


@rule("NumToTensor", takes_numbers=True)
def number_to_tensor(g: Emitter, a: Operand) -> Operand:
    """Tracing boxes each size. Left a number, it keeps the meaning that it has in eager code."""
    return a


@rule("__range_length")
def range_length(g: Emitter, lo: Any, hi: Any, step: Any) -> Any:
    return compute("maximum", -((lo - hi) // step), 0)


rule("__derive_index")(lambda g, index, start, step: start + index * step)


@rule("_shape_as_tensor")
def shape_as_tensor(g: Emitter, input: Value) -> Value:
    return g.op("cat", tensors=[g.unsqueeze(g.tensor(n), 0) for n in g.sizes(input)], dim=0)
