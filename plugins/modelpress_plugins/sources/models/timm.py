"""Image models from timm."""

import difflib
from pathlib import Path
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_data_config

from modelpress.api import InputError, Model, TensorSpec
from modelpress_plugins.sources.models import TimmOptions
from modelpress_plugins.sources.models.checkpoints import load_weights
from modelpress_plugins.sources.models.hub import fetching
from modelpress_plugins.sources.models.image_processor import preprocess_of_timm
from modelpress_plugins.sources.models.pooling import EMBEDDING, change_outputs
from modelpress_plugins.sources.models.shapes import image_size, sizes_of_dynamic_dims


def load(options: TimmOptions) -> Model:
    name = _qualified(options.name)
    module = _create(name, options)
    sides = options.args.get("img_size") or module.pretrained_cfg["input_size"][1:]
    size = image_size(options, usual := timm.layers.to_2tuple(sides))
    if module.pretrained_cfg.get("fixed_input_size") and size != usual:
        module = _create(name, options, img_size=size)
    if options.weights is not None:
        load_weights(module, options.weights, options.weights_key)
    elif options.pretrained:
        _check_head_is_trained(module, options)
    if options.task and options.task.uses == "feature-extraction":
        _keep_embedding(module, options)
    channels: Any = options.args.get("in_chans") or module.pretrained_cfg["input_size"][0]
    shape = (1, channels, *size)
    derived = preprocess_of_timm(resolve_data_config(model=module), channels, size)
    return Model(
        module.eval(),
        inputs=[TensorSpec(shape=shape)],
        dims=sizes_of_dynamic_dims(options, [shape]),
        preprocess=derived.preprocess,
        labels=_labels(module) if options.weights is None else None,
        notes=derived.notes(options),
        task=_task(getattr(module, "num_classes", None)),
    )


def _task(classes: int | None) -> str | None:
    if classes == 0:
        return "feature-extraction"
    return "image-classification" if classes and classes > 1 else None


def _keep_embedding(module: Any, options: TimmOptions) -> None:
    """Remove the classifier, unless the recipe sizes it: it is then a trained projection."""
    if not hasattr(module, "reset_classifier"):
        return  # It gives feature maps, among which the recipe chooses.
    if not options.args.get("num_classes", options.num_classes):
        module.reset_classifier(0)
    change_outputs(module, lambda _, vectors, __: {EMBEDDING: vectors})


def _qualified(name: Path | str) -> str:
    """The name as `timm.create_model` takes it, once it is known to mean something."""
    if isinstance(name, Path):
        return f"local-dir:{name}"
    if ":" in name:
        return name
    if "/" in name:
        return f"hf-hub:{name}"
    if not timm.is_model(name) or ("." in name and not _has_tag(name)):
        known = timm.list_pretrained() if "." in name else timm.list_models()
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else "timm.list_pretrained() lists them."
        raise InputError(f"timm has no model '{name}'. {hint}")
    return name


def _has_tag(name: str) -> bool:
    try:
        return timm.models.get_pretrained_cfg(name) is not None
    except RuntimeError:
        return False


def _create(name: str, options: TimmOptions, **arguments: Any) -> Any:
    pretrained = options.pretrained and options.weights is None
    if pretrained and ":" not in name and not timm.models.is_model_pretrained(name.split(".")[0]):
        raise InputError(
            f"timm publishes no weights for '{name}'. Give yours in model.weights, or set "
            "model.pretrained to false."
        )
    arguments = {"num_classes": options.num_classes, **options.args, **arguments}
    with fetching(options.name):
        return timm.create_model(name, pretrained=pretrained, **arguments)


def _check_head_is_trained(module: Any, options: TimmOptions) -> None:
    published = module.pretrained_cfg.get("num_classes")
    asked = options.args.get("num_classes", options.num_classes)
    if asked not in (None, 0, published):
        raise InputError(
            f"'{options.name}' was trained for {published} classes, so a classifier for "
            f"{asked} would be random. Give your trained weights in model.weights."
        )


def _labels(module: Any) -> list[str] | None:
    count = getattr(module, "num_classes", 0)
    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, list) and len(names) == count:
        return [str(name) for name in names]
    subset = infer_imagenet_subset({"num_classes": count})
    return list(ImageNetInfo(subset).label_descriptions()) if subset else None
