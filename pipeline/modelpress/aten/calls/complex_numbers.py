"""Complex tensors within a model, held as two real ones, since no target has a complex dtype."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from modelpress.aten import schemas
from modelpress.aten.calls.dispatch import Dispatcher
from modelpress.aten.calls.fourier import TRANSFORMS
from modelpress.aten.errors import Inexpressible
from modelpress.aten.mutation.memory import Tensor, values_of
from modelpress.torch_internals import tree_leaves, tree_map

aten = torch.ops.aten

_FOR_EACH_PART = {
    *("view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "expand"),
    *("permute", "transpose", "t", "movedim", "slice", "select", "narrow", "index", "index_select"),
    *("split", "split_with_sizes", "chunk", "unbind", "flip", "roll", "repeat", "cat", "stack"),
    *("clone", "contiguous", "detach", "alias", "lift_fresh_copy", "resolve_conj", "copy", "to"),
    *("add", "sub", "neg", "sum", "mean", "fft_fftshift", "fft_ifftshift", "index_put"),
    *("zeros", "empty", "zeros_like", "empty_like", "new_zeros", "new_empty"),
}
_SUMMANDS = ("self", "other", "src", "tensors", "values")
"""The arguments that those ops are linear in. For a real one, the imaginary part is zero."""
_PRODUCTS = {"mul", "matmul", "mm", "bmm", "einsum", "outer"}
_QUERIES = {"size", "sym_size", "dim", "numel", "device", "_assert_tensor_metadata"}


@dataclass(eq=False)
class Complex:
    real: Tensor
    imag: Tensor


def _is_complex(item: Any) -> bool:
    return item.is_complex if isinstance(item, torch.dtype) else isinstance(item, Complex | complex)


def involves_complex(op: Any, args: dict[str, Any]) -> bool:
    name = schemas.base_name(op)
    return name in TRANSFORMS or name in _MAKERS or any(map(_is_complex, tree_leaves(args)))


def _part(item: Any, name: str = "real") -> Any:
    if isinstance(item, torch.dtype):
        return item.to_real()
    return getattr(item, name) if _is_complex(item) else item


class ComplexCalls:
    def __init__(self, calls: Dispatcher) -> None:
        self.calls, self.g = calls, calls.g

    def real_call(self, op: Any, *args: Any) -> Any:
        return self.calls.call(op, schemas.bind(op, args, {}))

    def call(self, op: Any, args: dict[str, Any]) -> Any:
        name, first = schemas.base_name(op), next(iter(args.values()))
        if schemas.written(op) == ["self"] and isinstance(first, Complex):
            result = self.call(schemas.functional_form(op), schemas.functional_arguments(op, args))
            self.real_call(aten.copy_.default, first.real, result.real)
            self.real_call(aten.copy_.default, first.imag, result.imag)
            return first
        if name in TRANSFORMS:
            return self._transform(name, first, args)
        if name in _QUERIES:
            return self.calls.call(op, tree_map(_part, args))
        if name in _PRODUCTS:
            return self._product(op, args)
        keeps_complex = args.get("dtype") is None or _is_complex(args["dtype"])
        if name in _FOR_EACH_PART and keeps_complex and (name != "copy" or _is_complex(first)):
            return self._for_each_part(op, args)
        if name in _MAKERS or name in _READERS:
            return (_MAKERS | _READERS)[name](self, *args.values())
        raise Inexpressible(
            "it has no graph for complex tensors. Write it with their `real` and `imag` parts"
        )

    def _transform(self, name: str, signal: Any, args: dict[str, Any]) -> Any:
        parts = [signal.real, signal.imag] if _is_complex(signal) else [signal, None]
        real, imag = TRANSFORMS[name](self.g, tuple(values_of(parts)), values_of(args))
        if imag is None:
            return self.calls.tensor(real)
        result = Complex(self.calls.tensor(real), self.calls.tensor(imag))
        return self.interleave(result) if name == "stft" and not args["return_complex"] else result

    def _for_each_part(self, op: Any, args: dict[str, Any]) -> Any:
        def imaginary(item: Any) -> Any:
            if isinstance(item, Tensor):
                return self.real_call(aten.zeros_like.default, item)
            return item.imag  # Python's numbers have one too.

        real = self.calls.call(op, tree_map(_part, args))
        others = {name: tree_map(imaginary, args[name]) for name in _SUMMANDS if name in args}
        imag = self.calls.call(op, tree_map(_part, args) | others)
        return tree_map(Complex, real, imag)

    def _product(self, op: Any, args: dict[str, Any]) -> Complex:
        factors = [item for item in tree_leaves(args) if _is_complex(item)]
        if len(factors) > 2:
            raise Inexpressible("it multiplies more than two complex tensors. Take them in pairs")

        def term(*names: str) -> Tensor:
            order = iter(names)
            chosen = tree_map(lambda x: _part(x, next(order)) if _is_complex(x) else x, args)
            return self.calls.call(op, chosen)

        if len(factors) == 1:
            return Complex(term("real"), term("imag"))
        return Complex(
            self.real_call(aten.sub.Tensor, term("real", "real"), term("imag", "imag")),
            self.real_call(aten.add.Tensor, term("real", "imag"), term("imag", "real")),
        )

    def interleave(self, z: Complex) -> Tensor:
        pairs = self.real_call(aten.stack.default, [z.real, z.imag], -1)
        return pairs.aliasing(z.real.place.storage, z.imag.place.storage)  # Torch gives a view.

    def squared(self, z: Any) -> Any:
        real, imag = values_of([z.real, z.imag])
        return self.g.add(self.g.mul(real, real), self.g.mul(imag, imag))

    def polar(self, length: Tensor, angle: Tensor) -> Complex:
        parts = (self.real_call(op, angle) for op in (aten.cos.default, aten.sin.default))
        return Complex(*(self.real_call(aten.mul.Tensor, length, part) for part in parts))

    def conjugate(self, z: Any) -> Any:
        if isinstance(z, complex):
            return z.conjugate()
        return Complex(z.real, self.real_call(aten.neg.default, z.imag))

    def divide(self, z: Any, w: Any) -> Complex:
        if _is_complex(w):
            z = self._product(aten.mul.Tensor, {"self": z, "other": self.conjugate(w)})
            w = abs(w) ** 2 if isinstance(w, complex) else self.calls.tensor(self.squared(w))
        return Complex(*(self.real_call(aten.div.Tensor, part, w) for part in (z.real, z.imag)))

    def from_parts(self, *parts: Tensor) -> Complex:
        return Complex(*self.real_call(aten.broadcast_tensors.default, list(parts)))

    def deinterleave(self, pairs: Tensor) -> Complex:
        return Complex(*(self.real_call(aten.select.int, pairs, -1, part) for part in (0, 1)))


_MAKERS: dict[str, Callable[..., Any]] = {
    "complex": ComplexCalls.from_parts,
    "polar": ComplexCalls.polar,
    "view_as_complex": ComplexCalls.deinterleave,
}
_READERS: dict[str, Callable[..., Any]] = {
    "real": lambda calls, z: z.real,
    "imag": lambda calls, z: z.imag,
    "is_complex": lambda calls, z: True,
    "view_as_real": ComplexCalls.interleave,
    "abs": lambda calls, z: calls.calls.tensor(calls.g.op("sqrt", input=calls.squared(z))),
    "angle": lambda calls, z: calls.real_call(aten.atan2.default, z.imag, z.real),
    "exp": lambda calls, z: calls.polar(calls.real_call(aten.exp.default, z.real), z.imag),
    "div": ComplexCalls.divide,
    **dict.fromkeys(("conj", "_conj", "conj_physical"), ComplexCalls.conjugate),
}
