"""Running an operator graph in PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from modelpress.api import Array, describe
from modelpress_plugins.targets.pnnx.calls import COLLECTIONS, constructor_of, forward_of
from modelpress_plugins.targets.pnnx.operators import (
    ATTRIBUTE,
    INPUT,
    OUTPUT,
    Malformed,
    Operand,
    Operator,
)
from modelpress_plugins.targets.pnnx.python_calls import evaluate

Observer = Callable[[Operator, list[Any]], None]


class OperatorInterpreter:
    """Call it with tensors; it returns a flat list of them. Any fault is `Malformed`."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self.inputs = [o for op in operators if op.type == INPUT for o in op.outputs]
        self.outputs = [o for op in operators if op.type == OUTPUT for o in op.inputs]
        if not self.outputs:
            raise Malformed("it has no pnnx.Output")
        self._steps = [BoundOperator(op) for op in operators if op.type not in (INPUT, OUTPUT)]
        last_uses = {operand: step for step in self._steps for operand in step.operator.inputs}
        for operand, step in last_uses.items():
            if operand not in self.outputs:
                step.finished.append(operand)

    def __call__(self, *inputs: Any, observe: Observer | None = None) -> list[torch.Tensor]:
        if len(inputs) != len(self.inputs):
            raise Malformed(f"it takes {len(self.inputs)} inputs, not {len(inputs)}")
        live = dict(zip(self.inputs, inputs, strict=True))
        with torch.no_grad():
            for step in self._steps:
                results = step.run(live)
                live.update(zip(step.operator.outputs, results, strict=False))
                if observe is not None:
                    observe(step.operator, results)
                for operand in step.finished:
                    del live[operand]
        if any(operand not in live for operand in self.outputs):
            raise Malformed("one of its outputs is never computed")
        outputs = list(_leaves([live[operand] for operand in self.outputs]))
        if not all(isinstance(output, torch.Tensor) for output in outputs):
            raise Malformed("one of its outputs is not a tensor")
        return outputs


class BoundOperator:
    """One operator, ready to run."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.finished: list[Operand] = []
        self._module: Any = None
        try:
            if operator.type == ATTRIBUTE:
                (tensor,) = operator.tensors.values()
                self._term = to_tensor(tensor)
            else:
                self._term = forward_of(operator)
                body = operator.body
                self._module = OperatorInterpreter(body) if body else _module_of(operator)
        except Exception as error:  # Torch rejects arguments with every kind of exception.
            raise self._fault(error) from error

    def run(self, live: dict[Operand, Any]) -> list[Any]:
        """Its results, of which later ones may have no operand."""
        try:
            result = evaluate(self._term, live, self._module)
            results = [result] if self.operator.type in COLLECTIONS else list(_leaves(result))
            if len(results) < len(self.operator.outputs):
                raise Malformed(f"it gives only {len(results)} outputs")
            # The real pnnx may leave out an unused first result, and does not say so.
            if len(results) > len(self.operator.outputs):
                for operand, item in zip(self.operator.outputs, results, strict=False):
                    _check_shape(operand, item)
        except Exception as error:
            raise self._fault(error) from error
        return results

    def _fault(self, error: Exception) -> Malformed:
        cause = str(error) if isinstance(error, Malformed) else describe(error)
        return Malformed(f"{self.operator.type} '{self.operator.name}': {cause[:300]}")


def _check_shape(operand: Operand, tensor: torch.Tensor) -> None:
    sizes = zip(operand.shape or (), tensor.shape, strict=False)
    if any(declared not in (None, size) for declared, size in sizes):
        raise Malformed(f"it gives {list(tensor.shape)} for an operand of {operand.shape}")


def to_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _module_of(operator: Operator) -> torch.nn.Module | None:
    if (constructor := constructor_of(operator)) is None:
        return None
    # On the meta device, sizes that the tensors do not bear out cost no memory.
    with torch.device("meta"), _WithoutInitialization():
        module = evaluate(constructor, {})
    state = {key: to_tensor(tensor) for key, tensor in operator.tensors.items()}
    if "num_batches_tracked" in module.state_dict():
        state["num_batches_tracked"] = torch.tensor(0)
    module.load_state_dict(state, assign=True)
    return module.eval()


class _WithoutInitialization(torch.overrides.TorchFunctionMode):
    """Random fills of meta tensors would import torch's compiler, which takes seconds."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__name__", "").endswith(("normal_", "uniform_")):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def _leaves(result: Any) -> Iterator[Any]:
    pending, count = [result], 0
    while pending:
        item = pending.pop()
        if (count := count + 1) > 1_000_000:
            raise Malformed("its tuples hold over a million items")
        if isinstance(item, list | tuple):
            pending += reversed(item)
        else:
            yield item
