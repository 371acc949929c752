"""What an exported graph has beyond ATen calls: module stacks and higher-order operators."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from modelpress.api import Capture, ModuleCall, StageError, torch_internals


class Interpreter:
    def __init__(self, capture: Capture, root: str) -> None:
        """`root` is the attribute that holds the user's model, if the program only wraps it."""
        self.capture, self.root = capture, root
        self._calls: dict[tuple[str, ...], ModuleCall] = {}

    def run(self, program: GraphModule, inputs: Sequence[Any]) -> Any:
        return self.capture.run_fx(program, inputs, self._higher_order, self._scope)

    def _scope(self, node: torch.fx.Node) -> list[ModuleCall]:
        """Each call of a module has a key of its own in the stack."""
        scope, keys = [], tuple[str, ...]()
        for key, (path, cls) in (node.meta.get("nn_module_stack") or {}).items():
            keys, path = (*keys, key), path.removeprefix(self.root).lstrip(".")
            if path and not path.startswith(torch_internals.NO_MODULE):
                if keys not in self._calls:
                    self._calls[keys] = self.capture.new_call(path, cls)
                scope.append(self._calls[keys])
        return scope or list(self.capture.scope)

    def _higher_order(self, op: Any, args: Sequence[Any]) -> Any:
        if op.name() not in _HIGHER_ORDER:
            raise StageError(
                f"cannot import the higher-order operator '{op.name()}'. Write it with torch.cond "
                "or torch.while_loop, or as a Python loop."
            )
        return _HIGHER_ORDER[op.name()](self, *args)

    def _cond(
        self, condition: Any, then: GraphModule, otherwise: GraphModule, operands: Any
    ) -> Any:
        return self.capture.branch(
            condition, lambda: self.run(then, operands), lambda: self.run(otherwise, operands)
        )

    def _while_loop(self, test: GraphModule, step: GraphModule, carried: Any, fixed: Any) -> Any:
        def holds(variables: list[Any]) -> Any:
            result = self.run(test, [*variables, *fixed])
            return result[0] if isinstance(result, list) else result

        def body(index: Any, variables: list[Any]) -> tuple[Any, list[Any]]:
            variables = self.run(step, [*variables, *fixed])
            return holds(variables), variables

        return self.capture.loop(Capture.ENDLESS, holds(carried), carried, body)

    def _autocast(self, device: str, dtype: Any, enabled: bool, cache: Any, *region: Any) -> Any:
        if enabled and device == "cpu":
            raise StageError(
                "the model runs a part under torch.autocast, which a graph cannot hold. Take it "
                "out: targets choose their own precision."
            )
        return self.run(region[0], region[1:])


_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": Interpreter._cond,
    "while_loop": Interpreter._while_loop,
    "wrap_with_autocast": Interpreter._autocast,
    "wrap_with_set_grad_enabled": lambda self, enabled, region, *args: self.run(region, args),
}
