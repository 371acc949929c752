"""A PyTorch module as the source model."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from modelpress.ir.types import Array
from modelpress.serving.specs import Preprocess, TensorSpec
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.code import Code
from modelpress.sources.digests import module_digest
from modelpress.sources.outputs import flatten_outputs, kept_positions

if TYPE_CHECKING:
    import torch


@dataclass
class Model(AbstractModel):
    """A PyTorch module as the source. `AbstractModel` says more of each field and method."""

    kind: ClassVar[str] = "a PyTorch module"
    """What messages call it."""

    module: Any
    """An eager or TorchScript `torch.nn.Module` that takes the inputs by position."""
    inputs: Sequence[TensorSpec] = ()
    """What the module takes, in order."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """The size at which to capture each dynamic dimension."""
    preprocess: Preprocess | Code | None = None
    """How a raw sample becomes the inputs."""
    labels: Sequence[str] | None = None
    """The class names, in order."""
    program: Any = None
    """The `torch.export.ExportedProgram` that `module` came from, for a `.pt2` file."""
    tokenize: Callable[[Sequence[str]], Sequence[Array]] | None = None
    """For a text model: from sentences to one padded array per input."""
    integer_limits: Mapping[str, int] = field(default_factory=dict)
    """By input name, the bound below which random integers are valid. Default: 2."""
    notes: Sequence[str] = ()
    """What the user should know about the model. Each is shown as a warning."""
    task: Any = field(default=None, kw_only=True)
    """What the inputs and outputs mean, written as a recipe's `model.task`."""
    state: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    """By input name, the position of the output that feeds it in the next call."""
    outputs: Sequence[str] | None = field(default=None, kw_only=True)
    """The module's outputs that `run` and the builds give, by name. Default: all."""
    example: Sequence[Array] | None = field(default=None, kw_only=True)
    """One array per input that the module accepts, if random ones do not suit it."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Run the module eagerly, on copies, as it may write to its inputs."""
        import torch

        with torch.no_grad():
            result = self.module(*map(torch.tensor, inputs))
        return [tensor.numpy().copy() for tensor in self._kept(result)]

    def _kept(self, result: Any) -> list[Any]:
        pairs = flatten_outputs(result)
        return [pairs[i][1] for i in kept_positions([name for name, _ in pairs], self.outputs)]

    def weights_digest(self) -> str:
        """A hash of the parameters, the buffers and the tensors held as plain attributes."""
        return module_digest(self.module)

    def behaviour(self) -> tuple[str, bool]:
        """Hashes the layers' source files, and the torch calls of one run with their arguments."""
        from modelpress.sources.call_recording import behaviour_of  # It imports torch.

        return behaviour_of(self.module, self.random_inputs(), dynamic=bool(self.dims))

    def set_threads(self, count: int) -> None:
        """Set torch's threads, for the whole process."""
        import torch

        torch.set_num_threads(count)

    def timed_call(self, inputs: Sequence[Array]) -> Callable[[], Any]:
        """The bare call of the module. The worker turns gradients off."""
        import torch

        return functools.partial(self.module, *map(torch.tensor, inputs))

    def observe_layers(self, inputs: Sequence[Array], observe: Callable[[Array], None]) -> bool:
        """Shows values as float64. A scripted or exported module calls no hooks, and shows none."""
        import torch

        from modelpress.torch_internals import tree_leaves

        def hook(_: Any, *passed: Any) -> None:
            for tensor in filter(torch.is_tensor, tree_leaves(passed[-1])):
                observe(tensor.detach().double().numpy())

        if isinstance(self.module, torch.jit.ScriptModule | torch.fx.GraphModule):
            return False
        with ExitStack() as hooks:
            for layer in self.module.modules():
                if not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(layer.register_forward_pre_hook(hook))
                    hooks.enter_context(layer.register_forward_hook(hook))
            self.run(inputs)
        return True

    def weight_sizes(self) -> Mapping[str, int]:
        """Of the tensors in the module's `state_dict`."""
        return {name: tensor.numel() for name, tensor in self.module.state_dict().items()}

    def on_device(self, device: torch.device) -> Callable[[Sequence[Any]], list[torch.Tensor]]:
        """Off the CPU it runs a copy of the module, which other stages share."""
        module = self.module if device.type == "cpu" else copy.deepcopy(self.module).to(device)
        return lambda inputs: self._kept(module(*(x.clone() for x in inputs)))
