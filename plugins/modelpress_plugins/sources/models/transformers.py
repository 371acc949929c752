"""Image and text models from transformers. Code in a repository is never run."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from modelpress.api import InputError, Model, TensorSpec, suggest
from modelpress_plugins.sources.models import (
    TransformersOptions,
    cross_encoders,
    detectors,
    embeddings,
    generators,
)
from modelpress_plugins.sources.models.hub import fetching
from modelpress_plugins.sources.models.image_processor import (
    channels_of,
    preprocess_of,
    size_of,
    whole_frame_of,
)
from modelpress_plugins.sources.models.processor_check import Derived
from modelpress_plugins.sources.models.segmenters import fill_in_segmenter
from modelpress_plugins.sources.models.shapes import image_size, sizes_of_dynamic_dims
from modelpress_plugins.sources.models.span_heads import fill_in_span_task
from modelpress_plugins.sources.models.tokenizer import tokenizer_of

_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_TASKS = {
    "ForImageClassification": "image-classification",
    "ForSequenceClassification": "text-classification",
}


def load(options: TransformersOptions) -> Model:
    with _quietly():
        module = _pretrained(options)
        if detectors.is_detector(module, options):
            return _detector(module, options)
        kinds = {"pixel_values": _image_model, "input_ids": _text_model}
        model = kinds.get(module.main_input_name, _other_model)(module, options)
    if isinstance(model, generators.GeneratingModel):
        return model
    model.labels, model.task = _labels(module.config), _task(module)
    fill_in_segmenter(model, options)
    with _quietly():
        cross_encoders.add_ranking(model, options)
        embeddings.add_embedding(model, options)
    fill_in_span_task(model, options)
    return model


def _from_pretrained(cls: Any, options: TransformersOptions, **arguments: Any) -> Any:
    with fetching(options.name):
        return cls.from_pretrained(
            str(options.name), revision=options.revision, trust_remote_code=False, **arguments
        )


def _pretrained(options: TransformersOptions) -> Any:
    try:
        config = _from_pretrained(transformers.AutoConfig, options)
    except InputError as error:
        if "trust_remote_code" not in str(error.__cause__):
            raise
        raise InputError(
            f"'{options.name}' needs code from its repository, which is never run. If you trust "
            "it, load the model in a function of your own: model: {uses: python, factory: ...}."
        ) from error
    name = options.architecture or (config.architectures or ["AutoModel"])[0]
    if not hasattr(cls := getattr(transformers, name, None), "from_pretrained"):
        known = [n for n in dir(transformers) if n.startswith("AutoModel") or n[:4] == name[:4]]
        raise InputError(
            f"transformers has no model class '{name}'; set model.architecture. "
            + suggest(name, known)
        )
    if hasattr(config, "use_cache"):
        config.use_cache = False
    module, report = _from_pretrained(
        cls, options, config=config, dtype=torch.float32, output_loading_info=True
    )
    missing = sorted(report["missing_keys"])
    module = embeddings.encoder_of(module, missing, options)
    if missing:
        raise InputError(
            f"'{options.name}' has no weights for {len(missing)} tensor(s) of {name}, such as "
            f"{', '.join(missing[:3])}, so they would be random. Set model.architecture to the "
            "class that it was trained as."
        )
    for part in module.modules():
        # Tracing reads every attribute, and reading an unset loss logs a warning.
        if isinstance(part, transformers.PreTrainedModel) and part.loss_type is None:
            part.loss_type = "ForCausalLM"
    return module.eval()


def _image_model(module: Any, options: TransformersOptions) -> Model:
    processor = _optional(transformers.AutoImageProcessor, options)
    channels = channels_of(processor) or getattr(module.config, "num_channels", 3)
    side: Any = getattr(module.config, "image_size", 224)
    configured = (side, side) if isinstance(side, int) else (side[0], side[1])
    with fetching(options.name):
        usual = size_of(processor, channels) if processor else configured
        size = image_size(options, usual)
        derived = preprocess_of(processor, channels, size) if processor else Derived()
    shape = (1, channels, *size)
    dynamic = any(isinstance(dim, str) for spec in options.inputs or () for dim in spec.shape[2:])
    fixed = {}
    if (size != configured or dynamic) and "interpolate_pos_encoding" in _parameters(module):
        fixed["interpolate_pos_encoding"] = True
    inputs = _bind_inputs(module, options, [TensorSpec(name="pixel_values", shape=shape)], **fixed)
    dims = sizes_of_dynamic_dims(options, [shape])
    return Model(module, inputs, dims, derived.preprocess, notes=derived.notes(options))


def _detector(module: Any, options: TransformersOptions) -> Model:
    processor = _optional(transformers.AutoImageProcessor, options)
    channels, keeps_shapes = (
        getattr(module.config, "num_channels", 3),
        detectors.keeps_shapes(options),
    )
    with fetching(options.name):
        size = image_size(options, size_of(processor, channels) if processor else (224, 224))
        derived = (
            whole_frame_of(processor, channels, size, keeps_shapes) if processor else Derived()
        )
    settings, dims = derived.preprocess, sizes_of_dynamic_dims(options, [(1, channels, *size)])
    sides: tuple[int | str, ...] = size
    if settings and settings.fit == "keep" and options.inputs is None:
        side = getattr(options.preprocess, "resize", None) or size[0]
        sides, dims = ("height", "width"), {"height": side, "width": side}
    usual = [TensorSpec(name="pixel_values", shape=(1, channels, *sides))]
    usual += [TensorSpec(name="pixel_mask", shape=())] * (len(options.inputs or ()) > 1)
    return Model(
        module,
        _bind_inputs(module, options, usual),
        dims,
        settings,
        _labels(module.config),
        notes=derived.notes(options),
        task=detectors.detection_task(module),
        outputs=detectors.OUTPUTS if options.task else None,
    )


def _text_model(module: Any, options: TransformersOptions) -> Model:
    tokenizer = _optional(transformers.AutoTokenizer, options)
    if tokenizer is not None and len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        tokenizer = None  # Without its files, a tokenizer loads with no vocabulary at all.
    if tokenizer is not None:
        embeddings.follow_text_settings(tokenizer, options)
    offered = tokenizer.model_input_names if tokenizer else _TEXT_INPUTS[:2]
    usual = [
        TensorSpec(name=name, shape=("batch", "length"), dtype="int64")
        for name in _TEXT_INPUTS
        if name in offered and name in _parameters(module)
    ]
    generates = generators.writes_text(module, options)
    is_paired = generates and module.config.is_encoder_decoder
    if generates:
        usual = [spec for spec in usual if spec.name != "token_type_ids"]
    inputs = _bind_inputs(
        module, options, generators.with_decoder_tokens(usual) if is_paired else usual
    )
    config = module.config.get_text_config()
    longest = _longest_text(module, tokenizer)
    dims = {"batch": 2, "length": min(32, longest)}
    dims |= sizes_of_dynamic_dims(options, [list(dims.values())] * len(inputs))
    if is_paired:
        dims["source_length"] = min(24, longest)
    limits = {
        "input_ids": config.vocab_size,
        "decoder_input_ids": config.vocab_size,
        "token_type_ids": max(getattr(config, "type_vocab_size", 1), 1),
    }
    tokenize = None
    if tokenizer is not None:
        if tokenizer.pad_token is None:  # Decoders have none, and the mask hides whichever it is.
            tokenizer.pad_token = tokenizer.eos_token
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = tokenizer.pad_token_id
        tokenize = tokenizer_of(tokenizer, inputs[:-1] if is_paired else inputs, longest)
    model = Model(module, inputs, dims, tokenize=tokenize, integer_limits=limits)
    return generators.generating(model, tokenizer, longest) if generates else model


def _other_model(module: Any, options: TransformersOptions) -> Model:
    if not options.inputs:
        raise InputError(
            f"'{options.name}' takes '{module.main_input_name}', whose shape is not known. "
            "Give the name and shape of each input in model.inputs."
        )
    first = TensorSpec(name=module.main_input_name, shape=options.inputs[0].shape)
    return Model(module, _bind_inputs(module, options, [first]))


def _optional(cls: Any, options: TransformersOptions) -> Any:
    """A processor or tokenizer, if the model was saved with one. Only its data source needs it."""
    try:
        return _from_pretrained(cls, options)
    except InputError:
        return None


def _bind_inputs(
    module: Any, options: TransformersOptions, usual: Sequence[TensorSpec], **fixed: Any
) -> list[TensorSpec]:
    """The recipe's inputs, completed from the usual one of that name or else that position.

    From then on the module's forward() takes them by position, and passes `fixed` on with them.
    """
    inputs = []
    for position, spec in enumerate(options.inputs or usual):
        name = spec.name or (usual[position].name if position < len(usual) else "")
        if name not in _parameters(module):
            raise InputError(
                f"input {position + 1} in model.inputs must be named after an argument of "
                f"{type(module).__name__}.forward(). {suggest(name, _parameters(module))}"
            )
        dtype = "int64" if name.endswith(("_ids", "_mask")) else "float32"
        given = spec.model_dump(exclude_unset=True)
        inputs.append(TensorSpec.model_validate({"dtype": dtype, **given, "name": name}))
    _take_by_position(module, inputs, fixed)
    return inputs


def _parameters(module: Any) -> list[str]:
    return [name for name in inspect.signature(module.forward).parameters if name != "kwargs"]


def _longest_text(module: Any, tokenizer: Any) -> int:
    positions = getattr(module.config.get_text_config(), "max_position_embeddings", 0) or 0
    for name, layer in module.named_modules():
        # RoBERTa and its kin count positions from just after the padding index.
        if name.endswith("position_embeddings") and getattr(layer, "padding_idx", None):
            positions -= layer.padding_idx + 1
    known = [n for n in (positions, getattr(tokenizer, "model_max_length", 0)) if 0 < n < 10**9]
    return int(min(known, default=512))


def _take_by_position(module: Any, inputs: Sequence[TensorSpec], fixed: Mapping[str, Any]) -> None:
    """Give the module a plain forward(). A wrapper would add a level to every layer's name."""
    original, names = type(module), [spec.name for spec in inputs]

    def forward(self: Any, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        result = original.forward(self, **dict(zip(names, tensors, strict=True)), **fixed)
        return {name: value for name, value in result.items() if torch.is_tensor(value)}

    module.config.return_dict = True
    members = {"forward": forward, "__module__": original.__module__}
    module.__class__ = type(original.__name__, (original,), members)


def _task(module: Any) -> dict[str, str] | None:
    """A head of one number, or one trained for regression, has no classes whatever its name."""
    config, name = module.config, type(module).__name__
    problem = getattr(config, "problem_type", None)
    uses = next((task for head, task in _TASKS.items() if head in name), None)
    if uses is None or config.num_labels < 2 or problem == "regression":
        return None
    function = "sigmoid" if problem == "multi_label_classification" else "softmax"
    return {"uses": uses, "function_to_apply": function}


def _labels(config: Any) -> list[str] | None:
    by_index = getattr(config, "id2label", None) or {}
    names = [str(by_index.get(index, f"LABEL_{index}")) for index in range(len(by_index))]
    return None if all(name == f"LABEL_{i}" for i, name in enumerate(names)) else names


@contextmanager
def _quietly() -> Iterator[None]:
    """Loading draws a progress bar and a table of keys, once in every process of a run."""
    logging = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
