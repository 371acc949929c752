"""What a transformers detector fills in: its task, its inputs, and settings that crop nothing."""

import inspect
from typing import Any

import torch

from modelpress.api import ModelOptions, Preprocess

TASK = "object-detection"
OUTPUTS = ("logits", "pred_boxes")

_USUAL_COUNT = 100


def is_detector(module: Any, options: ModelOptions) -> bool:
    """Not one that is asked for its objects in words, or that the recipe gives another task."""
    return (
        type(module).__name__.endswith("ForObjectDetection")
        and "input_ids" not in inspect.signature(module.forward).parameters
        and (options.task is None or options.task.uses == TASK)
    )


def detection_task(module: Any) -> dict[str, Any]:
    """A head with one logit more than there are classes has a softmax, and "no object"."""
    config = module.config
    heads = [layer for name, layer in module.named_modules() if "class" in name]
    widths = [layer.out_features for layer in heads if isinstance(layer, torch.nn.Linear)]
    is_softmax = widths[-1:] == [config.num_labels + 1]
    task = {"uses": TASK, "layout": "detr", "activation": "softmax" if is_softmax else "sigmoid"}
    if is_softmax:
        return task
    # RT-DETR and its kin give a box for each query, and the other processors their best hundred.
    count = config.num_queries if hasattr(config, "num_denoising") else _USUAL_COUNT
    return {**task, "max_detections": count}


def keeps_shapes(options: ModelOptions) -> bool:
    """Whether each image can have the processor's own size: alone in its batch, or with a mask."""
    given = options.preprocess
    if given is not None and not (isinstance(given, Preprocess) and _leaves_shapes(given)):
        return False
    if options.inputs is None or any(spec.name == "pixel_mask" for spec in options.inputs):
        return True
    batch, _, *sides = (*options.inputs[0].shape, None, None)[:4]
    return len(options.inputs) == 2 or (batch == 1 and all(isinstance(x, str) for x in sides))


def _leaves_shapes(given: Preprocess) -> bool:
    is_refitted = "fit" in given.model_fields_set and given.fit != "keep"
    return not (is_refitted or given.crop or isinstance(given.resize, tuple))
