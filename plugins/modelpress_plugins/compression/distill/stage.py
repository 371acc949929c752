"""The `distill` stage."""

import contextlib

import torch

from modelpress.api import Context, Graph, exact_float32, torch_device
from modelpress_plugins.compression.distill import DistillOptions
from modelpress_plugins.compression.distill.objective import Objective
from modelpress_plugins.compression.distill.training import Training

FLOAT_RATE, QUANTIZED_RATE = 0.01, 0.0005


def run(graph: Graph, options: DistillOptions, context: Context) -> Graph:
    device = torch_device(options.device)
    rate = options.learning_rate or (FLOAT_RATE if graph.scheme is None else QUANTIZED_RATE)
    # Kernels that make tensors, such as `arange`, make them on the default device.
    as_default = contextlib.nullcontext() if device.type == "cpu" else device
    with torch.enable_grad(), as_default, exact_float32(device):
        objective = Objective(graph, options, device, context)
        training = Training(objective, options, rate, context)
        training.run()
    errors, epoch = training.errors, training.progress.best_epoch
    labels = "with" if objective.loss.label_weight else "without"
    precision = "bf16" if objective.bf16 else "fp32"
    context.facts |= {
        "training": f"{objective.loss.kind}, {labels} labels, in {precision}",
        "held_out_loss": f"{errors[0]:.4g} to {errors[epoch]:.4g}",
        "best_epoch": epoch,
    }
    if epoch == 0:
        context.warn(
            f"no epoch lowered the held-out loss of {errors[0]:.4g}, so the weights are unchanged. "
            "Lower the learning_rate, or add samples or `augment`."
        )
        return graph
    objective.student.store(graph)
    graph.lossy = True
    return graph
