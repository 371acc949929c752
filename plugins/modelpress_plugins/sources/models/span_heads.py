"""The task of a transformers model that tags tokens, or finds an answer among them."""

from transformers.models.auto import modeling_auto

from modelpress.api import Model
from modelpress_plugins.sources.models import TransformersOptions

# Not by the classes' names: those that answer questions about a picture end in the same words.
_HEADS = {
    "token-classification": (
        modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
        ("logits",),
    ),
    "question-answering": (
        modeling_auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
        ("start_logits", "end_logits"),
    ),
}


def fill_in_span_task(model: Model, options: TransformersOptions) -> None:
    """Unless the recipe's `outputs` leave out or move what the task reads."""
    module = model.module
    for task, (classes, outputs) in _HEADS.items():
        if type(module).__name__ not in classes.values() or module.config.num_labels < 2:
            continue
        takes_tokens = any(spec.name == "input_ids" for spec in model.inputs)
        if takes_tokens and (options.outputs or outputs)[: len(outputs)] == outputs:
            model.task = task
        if options.task is not None and options.task.uses == task:
            model.outputs = outputs
