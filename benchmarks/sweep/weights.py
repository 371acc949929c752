"""Random weights under which every layer matters."""

from typing import Any

import torch
from torch import nn

WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd)


@torch.no_grad()
def enliven(module: nn.Module, *batch: torch.Tensor) -> None:
    """Undo what hides faults in a fresh model.

    Residual branches start scaled to zero, biases are zero, normalization is the identity, and the
    signal fades with depth until the output no longer depends on the input.
    """
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            parameter.uniform_(-0.2, 0.2)
        elif parameter.min() == parameter.max():
            parameter.uniform_(0.4, 1.0)
    hooks = []
    for layer in module.modules():
        if isinstance(layer, WEIGHTED):
            layer.weight.normal_(0, layer.weight[0].numel() ** -0.5)
            hooks.append(layer.register_forward_hook(_scale_to_unit_output))
        elif isinstance(layer, nn.modules.batchnorm._BatchNorm):
            hooks.append(layer.register_forward_pre_hook(_fit_statistics))
    module(*batch)
    for hook in hooks:
        hook.remove()
    module.train().eval()  # Some attention layers cache their biases until the mode changes.


def _scale_to_unit_output(layer: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    # A convolution that standardizes its weights takes its scale from a gain.
    scale = getattr(layer, "gain", layer.weight)
    scale /= output.std().clamp(0.25, 4)
    return layer.forward(*inputs)


def _fit_statistics(layer: Any, inputs: Any) -> None:
    variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), dim=1)
    # A channel that a few samples leave flat must not be amplified until rounding errors rule.
    variance = variance + 0.2 * variance.mean()
    layer.running_mean.copy_(mean + 0.3 * variance.sqrt() * torch.randn_like(mean))
    layer.running_var.copy_(variance * torch.empty_like(mean).uniform_(0.7, 1.4))
