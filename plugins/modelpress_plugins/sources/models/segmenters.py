"""What transformers' semantic segmentation models need, beyond a classifier's settings."""

from typing import Any

from modelpress.api import ImageTransform, InputError, Model, ModelOptions, Preprocess

TASK = "image-segmentation"

_USUAL_IGNORE_LABEL = 255


def fill_in_segmenter(model: Model, options: ModelOptions) -> None:
    """Give a `...ForSemanticSegmentation` model its task, and keep the photo's edges."""
    config = model.module.config
    if "ForSemanticSegmentation" not in type(model.module).__name__:
        return
    if options.task is not None and options.task.uses != TASK:
        return
    task: dict[str, Any] = {"uses": TASK, "layout": "channels_first"}
    for key in ("semantic_loss_ignore_index", "loss_ignore_index"):
        if getattr(config, key, _USUAL_IGNORE_LABEL) != _USUAL_IGNORE_LABEL:
            task["ignore_label"] = getattr(config, key)
    model.task = task
    settings, given = model.preprocess, options.preprocess
    is_framed = "resize" in given.model_fields_set if isinstance(given, Preprocess) else given
    if isinstance(settings, Preprocess) and not is_framed and _crops(model, settings):
        model.preprocess = settings.model_copy(update={"resize": None, "fit": "stretch"})
        model.notes = (
            *model.notes,
            "the model's image processor crops photos. Here they are resized whole, so that every "
            "pixel gets a class. To crop them, set model.preprocess.resize.",
        )


def _crops(model: Model, settings: Preprocess) -> bool:
    try:
        return ImageTransform(model, settings).crops
    except InputError:  # It takes no photos, which a source of photos will say.
        return False
