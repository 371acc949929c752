"""Stepping through TorchScript's IR, with `Capture`'s stand-ins for tensors."""

import enum
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from modelpress.api import Capture, StageError, torch_internals

aten = torch.ops.aten

_MODULE_CALL = "modelpress::call"
_ANSWERS = {
    "aten::is_grad_enabled": False,
    "aten::is_autocast_enabled": False,
    "aten::is_autocast_cpu_enabled": False,
    "aten::is_scripting": True,
}
"""What the program is told about the settings it runs under."""
_WITHOUT_EFFECT = {"aten::warn", "prim::Print", "aten::set_grad_enabled", "prim::Exit"}


@dataclass(eq=False)
class _Module:
    script: Any
    path: str
    attributes: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, Any] = field(default_factory=dict)

    @property
    def cls(self) -> str:
        name = torch_internals.class_name(self.script).removeprefix("__torch__.")
        return re.sub(r"___torch_mangle_\d+\.", "", name)


@functools.cache
def _operator(schema: str) -> Any:
    namespace, name, overload = re.split(r"::|\.", schema.partition("(")[0] + ".default")[:3]
    return getattr(getattr(getattr(torch.ops, namespace), name), overload)


class Interpreter:
    def __init__(self, capture: Capture, root: str = "") -> None:
        """`root` is the attribute that holds the user's model, if the module only wraps it."""
        self.capture, self.root = capture, root
        self._module_types: set[str] = set()
        self._unchanged: list[tuple[str, Any, _Module, str]] = []

    def run(self, module: Any, inputs: Sequence[Any]) -> Any:
        compiled = list(map(torch_internals.compiled_module, module.modules()))
        self._module_types = set(map(torch_internals.class_name, compiled))
        result = self._method(_Module(compiled[0], ""), "forward", inputs)
        for what, before, owner, name in self._unchanged:
            if not self.capture.is_same(before, self.capture.element(owner.attributes[name], 0)):
                raise StageError(
                    f"the model changes '{what}' in each call and reads it in the next, and a "
                    "build keeps no state. Make it an input and an output instead."
                )
        return result

    def _method(self, module: _Module, name: str, args: Sequence[Any]) -> Any:
        method = torch_internals.method_of(module.script, name)
        if name not in module.methods:
            module.methods[name] = self._with_functions_inlined(method.graph)
        defaults = [self._lift(p.default_value) for p in method.schema.arguments[1 + len(args) :]]
        (result,) = self._block(module.methods[name], [module, *args, *defaults], {})
        return result

    def _with_functions_inlined(self, graph: Any) -> Any:
        """Python cannot reach a called function's graph. Module calls hide from the inliner."""
        if not any(map(graph.findAllNodes, ("prim::CallFunction", "prim::CreateObject"))):
            return graph
        graph = graph.copy()
        for node in graph.findAllNodes("prim::CallMethod"):
            if str(node.inputsAt(0).type()) in self._module_types:
                hidden = graph.create(_MODULE_CALL, list(node.inputs()), 1)
                hidden.s_("name", node.s("name")).insertBefore(node)
                hidden.output().setType(node.output().type())
                node.output().replaceAllUsesWith(hidden.output())
                node.destroy()
        torch_internals.inline_calls(graph)
        return graph

    def _block(self, block: Any, args: Sequence[Any], env: dict[int, Any]) -> list[Any]:
        env.update(zip((value.unique() for value in block.inputs()), args, strict=True))
        for node in block.nodes():
            results = self._node(node, [env[value.unique()] for value in node.inputs()], env)
            env.update(zip((value.unique() for value in node.outputs()), results, strict=True))
        return [env[value.unique()] for value in block.outputs()]

    def _node(self, node: Any, args: list[Any], env: dict[int, Any]) -> Sequence[Any]:
        kind, count = node.kind(), node.outputsSize()
        if kind in _STRUCTURES:
            return _STRUCTURES[kind](self, node, args, env)
        if kind in _WITHOUT_EFFECT or kind in _ANSWERS:
            return [_ANSWERS.get(kind)] * count
        with self.capture.blame(kind):
            if kind in _VALUES:
                return [_VALUES[kind](self, node, *args)]
            if node.schema() == "(no schema)":
                raise StageError(
                    f"cannot import {kind}{self._where()}: a graph has nothing like it. "
                    "Trace the model, or use the torch-export stage."
                )
            result = self.capture.call(_operator(node.schema()), args)
        results = [result] * count if count < 2 else result
        return [
            self.capture.box(item) if value.type().kind() in ("ListType", "DictType") else item
            for value, item in zip(node.outputs(), results, strict=True)
        ]

    def _where(self) -> str:
        scope = self.capture.scope
        return f" (layer '{scope[-1].path}')" if scope else ""

    def _lift(self, item: Any, path: str = "") -> Any:
        """The program's form of an attribute or a constant."""
        if isinstance(item, torch.Tensor):
            return self.capture.constant(item)
        if isinstance(item, torch_internals.ScriptModule):
            return _Module(item, path)
        if isinstance(item, tuple):
            return tuple(map(self._lift, item))
        if isinstance(item, list | torch_internals.ScriptList):
            return self.capture.box([self._lift(part) for part in item])
        if isinstance(item, dict | torch_internals.ScriptDict):
            return self.capture.box({key: self._lift(part) for key, part in item.items()})
        is_instance = hasattr(item, "__dict__") and not isinstance(item, enum.Enum)
        if is_instance and not callable(item):  # Of a script class.
            return self.capture.box({key: self._lift(part) for key, part in vars(item).items()})
        return item

    def _constant(self, node: Any) -> Any:
        is_function = node.output().type().kind() == "FunctionType"
        return None if is_function else self._lift(node.output().toIValue())

    def _get_attribute(self, node: Any, owner: Any) -> Any:
        name = node.s("name")
        if not isinstance(owner, _Module):
            return self.capture.element(owner, name)
        if name not in owner.attributes:
            path = f"{owner.path}.{name}".lstrip(".")
            item = self._lift(owner.script.getattr(name), path)
            owner.attributes[name] = self.capture.box([item])
            if not isinstance(item, _Module | bool):
                self._unchanged.append((path, item, owner, name))
        return self.capture.element(owner.attributes[name], 0)

    def _set_attribute(self, node: Any, args: list[Any], env: Any) -> list[Any]:
        (owner, item), key = args, node.s("name")
        if isinstance(owner, _Module):
            owner, key = owner.attributes.setdefault(key, self.capture.box([item])), 0
        self.capture.call(torch_internals.SET_ITEM, [owner, key, item])
        return []

    def _call_module(self, node: Any, module: _Module, *args: Any) -> Any:
        name, scope = node.s("name"), self.capture.scope
        path = module.path.removeprefix(self.root).lstrip(".")
        # A module that is traced twice has the methods forward and forward1.
        if path and re.fullmatch(r"forward\d*|forward__\d+", name):
            scope = (*scope, self.capture.new_call(path, module.cls))
        with self.capture.within(scope):
            return self._method(module, name, args)

    def _if(self, node: Any, args: list[Any], env: dict[int, Any]) -> Any:
        sides = [functools.partial(self._block, block, [], env) for block in node.blocks()]
        return self.capture.branch(args[0], *sides)

    def _loop(self, node: Any, args: list[Any], env: dict[int, Any]) -> Any:
        def body(index: Any, carried: list[Any]) -> tuple[Any, list[Any]]:
            condition, *carried = self._block(next(node.blocks()), [index, *carried], env)
            return condition, carried

        return self.capture.loop(args[0], args[1], args[2:], body)

    def _raise(self, node: Any, args: list[Any], env: Any) -> Any:
        raise self.capture.fail(str(args[0]))

    def _unpack(self, node: Any, args: list[Any], env: Any) -> Any:
        return self.capture.unpack(args[0], node.outputsSize())

    def _chunk(self, node: Any, args: list[Any], env: Any) -> Any:
        chunks = self.capture.call(aten.chunk.default, [args[0], node.i("chunks"), node.i("dim")])
        return self.capture.unpack(chunks, node.outputsSize())

    def _python_op(self, node: Any, args: list[Any], env: Any) -> Any:
        """A trace keeps what an autograd function did, but not the order of its results."""
        if not node.hasAttribute("Subgraph"):
            raise StageError(
                f"cannot import the Python function '{node.pyname()}'{self._where()}: "
                "TorchScript did not compile it. Trace the model instead."
            )
        body = node.g("Subgraph")
        is_single = len(list(body.outputs())) == 1 and node.output().type().kind() == "TensorType"
        if node.i("inplace") or not is_single:
            raise StageError(
                f"cannot import the autograd function '{node.pyname()}'{self._where()}: it has "
                "several results or writes to an argument, which torch.jit.trace records wrongly. "
                "Give the model as a Python module, not traced."
            )
        return self._block(body, args, {})

    def _to_list(self, node: Any, tensor: Any, rank: int, element: int) -> Any:
        if rank == 0:
            return self.capture.call(aten.item.default, [tensor])
        count = self.capture.call(aten.size.int, [tensor, 0])
        if not isinstance(count, int):
            raise StageError(f"cannot import tolist{self._where()}: the length is dynamic.")
        rows = self.capture.call(aten.unbind.int, [tensor, 0])
        return self.capture.box([self._to_list(node, row, rank - 1, element) for row in rows])

    def _is_instance(self, node: Any, item: Any) -> bool:
        wanted = re.search(r"types=\[(.*)\]\]\(", str(node))
        names = wanted.group(1).split(", ") if wanted else []
        if self.capture.is_tensor(item):
            return "Tensor" in names
        if isinstance(item, bool | int | float | str | None):
            return type(item).__name__ in names
        return any(name.endswith("[]") or name.startswith(("(", "Dict")) for name in names)


_STRUCTURES: dict[str, Callable[..., Sequence[Any]]] = {
    "prim::If": Interpreter._if,
    "prim::Loop": Interpreter._loop,
    "prim::SetAttr": Interpreter._set_attribute,
    "prim::RaiseException": Interpreter._raise,
    "prim::PythonOp": Interpreter._python_op,
    "prim::TupleUnpack": lambda self, node, args, env: args[0],
    "prim::ListUnpack": Interpreter._unpack,
    "prim::ConstantChunk": Interpreter._chunk,
}
"""Nodes with any number of outputs."""

_VALUES: dict[str, Callable[..., Any]] = {
    "prim::Constant": Interpreter._constant,
    "prim::GetAttr": Interpreter._get_attribute,
    "prim::CallMethod": Interpreter._call_module,
    _MODULE_CALL: Interpreter._call_module,
    "prim::isinstance": Interpreter._is_instance,
    "prim::tolist": Interpreter._to_list,
    "prim::Uninitialized": lambda self, node: Capture.UNSET,
    "prim::unchecked_cast": lambda self, node, item: item,
    "prim::unchecked_unwrap_optional": lambda self, node, item: item,
    "aten::_unwrap_optional": lambda self, node, item: item,
    "prim::Enter": lambda self, node, manager: None,
    "prim::CreateObject": lambda self, node: self.capture.box({}),
    "prim::ListConstruct": lambda self, node, *items: self.capture.box(list(items)),
    "prim::DictConstruct": lambda self, node, *items: self.capture.box(
        dict(zip(items[::2], items[1::2], strict=True))
    ),
    "prim::TupleConstruct": lambda self, node, *items: items,
    "prim::TupleIndex": lambda self, node, items, index: self.capture.element(items, index),
    "prim::TupleSlice": lambda self, node, items: items[node.i("beg") : node.i("end")],
    "prim::ModuleContainerIndex": lambda self, node, modules, key: self._lift(
        modules.script.getattr(str(key)), f"{modules.path}.{key}"
    ),
    "aten::__is__": lambda self, node, first, second: first is second,
    "aten::__isnot__": lambda self, node, first, second: first is not second,
    "aten::str": lambda self, node, item: str(item),
    "aten::format": lambda self, node, text, *items: text.format(*items),
}
"""Nodes with one output that are no plain operator."""
