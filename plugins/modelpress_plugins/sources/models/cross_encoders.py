"""Telling a reranker from other models with one label, and finding its activation."""

from modelpress.api import InputError, Model
from modelpress_plugins.sources.models import TransformersOptions
from modelpress_plugins.sources.models.sentence_files import NotReproducible, SentenceFiles

TASK = "text-ranking"

_ACTIVATIONS = {"Sigmoid": "sigmoid", "Tanh": "tanh", "Identity": "none"}


def add_ranking(model: Model, options: TransformersOptions) -> None:
    """Fill in the task if the recipe names it, or if sentence-transformers saved the model as a
    cross-encoder. Nothing else tells one from a regression."""
    module, is_named = model.module, options.task is not None and options.task.uses == TASK
    is_scorer = "ForSequenceClassification" in type(module).__name__
    if not is_scorer or module.config.num_labels != 1:
        if is_named:
            found = f"{module.config.num_labels} labels" if is_scorer else type(module).__name__
            raise InputError(
                f"{TASK} needs a sequence classifier with one label, and '{options.name}' has "
                f"{found}. Use another model, or another model.task."
            )
        return
    if options.task and not is_named:
        return
    files = SentenceFiles(options)
    saved = getattr(module.config, "sentence_transformers", None)
    oldest = getattr(module.config, "sbert_ce_default_activation_function", None)
    if not (is_named or saved or oldest or files.settings.model_type == "CrossEncoder"):
        return
    older = saved.get("activation_fn") if isinstance(saved, dict) else None
    given = options.task.options.model_dump(exclude_unset=True) if options.task else {}
    try:
        _check_modules(files)
        saved_name = files.settings.activation_fn or older or oldest
        activation = given.get("activation") or _activation(saved_name, options)
    except NotReproducible as error:
        if is_named:
            raise
        model.notes = [*model.notes, f"the model is not given the task {TASK}: {error}"]
    else:
        model.task = {"uses": TASK, "activation": activation}


def _check_modules(files: SentenceFiles) -> None:
    if not files.modules:
        return
    files.check_encoder("CrossEncoder", "text", "logits")
    if len(files.modules) > 1:
        raise files.refusal(f"the module {files.modules[1].type}", "modules.json")
    if files.settings.prompts.get(files.settings.default_prompt_name or ""):
        raise files.refusal("a default prompt", "config_sentence_transformers.json")


def _activation(name: str | None, options: TransformersOptions) -> str:
    if name is None:
        return "sigmoid"
    if name.startswith("torch.") and (known := _ACTIVATIONS.get(name.rpartition(".")[2])):
        return known
    raise NotReproducible(
        f"'{options.name}' makes its scores with {name}, which modelpress does not have. Set "
        f"model.task to {{uses: {TASK}, activation: none}}, and apply it to the scores yourself."
    )
