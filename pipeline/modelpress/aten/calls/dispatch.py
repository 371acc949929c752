"""One ATen call on the program's tensors: views are remembered, and writes become new values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from modelpress.aten import rules, schemas
from modelpress.aten.calls.decomposition import decompose
from modelpress.aten.calls.lowering import keep, plain
from modelpress.aten.dynamic_splits import Pieces
from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.errors import Inexpressible, NoRule, random_op
from modelpress.aten.mutation.memory import Journal, Storage, Tensor, View, values_of
from modelpress.aten.mutation.strides import Layouts
from modelpress.aten.rules.shape import squeezed_axes
from modelpress.ir.graph import Value
from modelpress.torch_internals import schema_of, tree_map

aten = torch.ops.aten

_WRITE_ONLY_IN_TRAINING = {"fused_moving_avg_obs_fake_quant"}
"""Their rules refuse a call that would change anything."""


class Dispatcher:
    def __init__(self, g: Emitter) -> None:
        self.g = g
        self.journal = Journal()
        self.layouts = Layouts(g.graph.dims)

    def tensor(self, value: Value, like: torch.Tensor | None = None) -> Tensor:
        """A tensor with memory of its own."""
        tensor = Tensor(Storage(self.journal, value))
        self.layouts.declare(tensor, value.type, like)
        return tensor

    def call(self, op: Any, args: dict[str, Any]) -> Any:
        if schemas.base_name(op) in ("detach_", "requires_grad_"):
            return args["self"]
        if torch.Tag.inplace_view in op.tags and isinstance(args.get("self"), Tensor):
            return self._move(op, args)
        if schemas.written(op) and schemas.base_name(op) not in _WRITE_ONLY_IN_TRAINING:
            return self._write(op, args)
        if adapt := _BY_LAYOUT.get(schemas.base_name(op)):
            op, args = adapt(self, op, args)
        result = self._lower(op, args)
        name = next((name for name, item in args.items() if isinstance(item, Tensor)), None)
        if name is not None and schemas.is_view(op):
            result = self._views(op, args, name, result)
        else:
            result = self._tensors(result)
        self.layouts.log(op, args, result)
        if schemas.base_name(op) in schemas.VIEWS_OF_A_LIST:
            self._note_aliases(args["tensors"], result if isinstance(result, list) else [result])
        return result

    def _note_aliases(self, sources: list[Any], results: list[Tensor]) -> None:
        """Too rare to follow as views: after a write to one, reading the other is an error."""
        for source, result in zip(sources, results, strict=False):
            is_paired = isinstance(source, Tensor) and len(sources) == len(results)
            if is_paired and self.layouts.share_memory(source, result):
                result.aliasing(source.place.storage)

    def _lower(self, op: Any, args: dict[str, Any]) -> Any:
        """Emit a pure call: by its rule, else by torch's decomposition, else as it is."""
        g, declared = self.g, schemas.parameters(op)
        given = {name: plain(g, declared[name], item) for name, item in values_of(args).items()}
        with suppress(NoRule):
            return rules.apply(g, op, given)
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise random_op("it")
        given = {name: rules.as_declared(g, declared[name], item) for name, item in given.items()}
        with suppress(NoRule):
            return decompose(g, self.call, self.tensor, op, given)
        return keep(g, op, given, lambda: self.layouts.result_types(op, args))

    def _tensors(self, result: Any) -> Any:
        return tree_map(lambda item: self.tensor(item) if isinstance(item, Value) else item, result)

    def _views(self, op: Any, args: dict[str, Any], name: str, result: Any) -> Any:
        parent: Tensor = args[name]
        given, place = values_of(args), parent.place

        def view(value: Any, pick: Callable[[Any], Value]) -> Any:
            if not isinstance(value, Value):
                return value

            @functools.cache
            def shares() -> bool:
                if schemas.base_name(op) not in schemas.VIEWS_OR_COPIES:
                    return True
                return value.dtype == given[name].dtype and self.layouts.share_memory(parent, made)

            def take(base: Value) -> Value:
                return pick(self._lower(op, given | {name: base}))

            made = Tensor(View(self.g, place, value, take, shares))
            self.layouts.declare(made, value.type)
            return made

        def unpacked(parts: list[Value]) -> list[Tensor]:
            def pick(index: int, again: Any) -> Value:
                return (again.unpack(len(parts)) if isinstance(again, Pieces) else again)[index]

            return [view(part, functools.partial(pick, at)) for at, part in enumerate(parts)]

        if isinstance(result, Pieces):
            # The parent may be written to before the list is read.
            def now() -> Pieces:
                return self._lower(op, given | {name: place.read()})

            return Pieces(
                result.count,
                lambda index: view(now().piece(index), lambda again: again.piece(index)),
                lambda count: unpacked(now().unpack(count)),
            )
        return unpacked(result) if isinstance(result, list) else view(result, lambda again: again)

    def _write(self, op: Any, args: dict[str, Any]) -> Any:
        has_eval_mode = "train" in args or "training" in args
        if torch.Tag.nondeterministic_seeded in op.tags and not has_eval_mode:
            raise random_op("it")
        pure, names = schemas.functional_form(op), schemas.written(op)
        if pure is not None:
            results = self.call(pure, schemas.functional_arguments(op, args))
        elif len(schema_of(op).returns) == len(names):
            results = self._tensors(self._lower(op, args))  # The fallback writes to a copy.
        else:
            raise Inexpressible(
                "it writes to an argument and does not return it. Use one that does"
            )
        targets = [args[name] for name in names]
        if not isinstance(targets[0], Tensor):
            return results  # `size += 1` on a traced size, which is a number in eager code.
        for target, result in zip(targets, results if len(names) > 1 else [results], strict=True):
            old, new = target.value, self.g.tensor(values_of(result), target.value.dtype)
            if names != ["self"] and old.shape != new.shape and 0 in old.shape:
                self._rebind(target, self.tensor(new))  # `out=` resizes an empty tensor.
            elif new is not old:
                target.place.write(new)
        return tuple(targets) if len(names) > 1 else targets[0]

    def _move(self, op: Any, args: dict[str, Any]) -> Tensor:
        """`unsqueeze_` and its like change which view a tensor is, and no memory."""
        target: Tensor = args["self"]
        before = Tensor(target.place)
        self.layouts.declare(before, target.value.type)
        self.layouts.log(aten.alias.default, {"self": target}, before)
        pure = schemas.functional_form(op)
        if pure is None:
            raise Inexpressible("it changes a tensor's layout in place. Make a new tensor instead")
        self._rebind(target, self.call(pure, args | {"self": before}))
        return target

    def _rebind(self, target: Tensor, source: Tensor) -> None:
        if self.journal.is_outer(target.place.root):
            raise Inexpressible(
                "it changes a tensor's shape in place within a branch or loop. Use the op that "
                "returns a new tensor"
            )
        target.place = source.place
        self.layouts.log(aten.alias.default, {"self": source}, target)


def _squeeze_as_captured(calls: Dispatcher, op: Any, args: dict[str, Any]) -> tuple[Any, Any]:
    """A rank cannot depend on the input, so a dynamic axis goes if it is 1 in the example."""
    tensor = args["self"]
    if not isinstance(tensor, Tensor):
        return op, args
    dims = squeezed_axes(args.get("dim"), tensor.value.rank)
    if all(isinstance(tensor.value.shape[dim], int) for dim in dims):
        return op, args
    sizes = calls.layouts.example(tensor).shape
    return aten.squeeze.dims, {"self": tensor, "dim": [dim for dim in dims if sizes[dim] == 1]}


def _in_memory_order(calls: Dispatcher, op: Any, args: dict[str, Any]) -> tuple[Any, Any]:
    example = calls.layouts.example(args["self"])
    order = sorted(range(example.ndim), key=lambda dim: -example.stride(dim))
    whole = example.untyped_storage().nbytes() == example.numel() * example.element_size()
    if not whole or not example.permute(order).is_contiguous():
        raise Inexpressible("it reads memory around a view. Call it on a contiguous copy")
    ordered = calls.call(aten.permute.default, {"self": args["self"], "dims": order})
    return op, args | {"self": calls.call(aten.view.default, {"self": ordered, "size": [-1]})}


_BY_LAYOUT = {"squeeze": _squeeze_as_captured, "as_strided": _in_memory_order}
