"""Speech recognizers from transformers: Whisper, and CTC models that take the waveform."""

import copy
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from modelpress.api import InputError, Model, TensorSpec, Tokenizer
from modelpress_plugins.sources.models import TransformersOptions

TASK = "automatic-speech-recognition"

_WHISPER = "WhisperForConditionalGeneration"
_CAPTURED_TOKENS = 8
_END_OF_ENGLISH_ONLY = 50256
"""Where a model does not say that it is English-only, GPT-2's vocabulary shows it."""


def is_recognizer(module: Any, options: TransformersOptions) -> bool:
    """A recipe that gives inputs and names no task gets the plain module, with all its outputs."""
    name = type(module).__name__
    is_ctc = name in modeling_auto.MODEL_FOR_CTC_MAPPING_NAMES.values()
    is_asked = (
        options.task.uses == TASK if options.task else not (options.inputs or options.example)
    )
    return is_asked and (name == _WHISPER or (is_ctc and module.main_input_name == "input_values"))


def usual_inputs(module: Any) -> list[TensorSpec]:
    if type(module).__name__ != _WHISPER:
        return [TensorSpec(name="input_values", shape=(1, "samples"))]
    config = module.config
    features = (1, config.num_mel_bins, 2 * config.max_source_positions)
    return [
        TensorSpec(name="input_features", shape=features),
        TensorSpec(name="decoder_input_ids", shape=(1, "length"), dtype="int64"),
    ]


def fill_in_recognizer(
    model: Model, extractor: Any, tokenizer: Any, options: TransformersOptions
) -> None:
    """Give the task all that it needs to go from a clip to its text without transformers."""
    if extractor is None:
        raise InputError(
            f"'{options.name}' has no preprocessor_config.json, which says how it hears. Save its "
            "processor in the model's folder."
        )
    fill_in = _fill_in_whisper if type(model.module).__name__ == _WHISPER else _fill_in_ctc
    settings = fill_in(model, extractor, tokenizer, options)
    model.task = {"uses": TASK, "sampling_rate": extractor.sampling_rate, **settings}
    model.outputs = ("logits",)


def _fill_in_ctc(
    model: Model, extractor: Any, tokenizer: Any, options: TransformersOptions
) -> dict[str, Any]:
    config, blank = model.module.config, model.module.config.pad_token_id or 0
    if isinstance(tokenizer, transformers.Wav2Vec2CTCTokenizer):
        tokens = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
        spelt = ["|" if token == tokenizer.word_delimiter_token else token for token in tokens]
        model.labels = [token.lower() if tokenizer.do_lower_case else token for token in spelt]
        blank = tokenizer.pad_token_id
    elif options.labels is None:
        raise InputError(
            f"'{options.name}' has no CTC tokenizer, which says what its outputs spell. Save its "
            "processor in the model's folder, or give the tokens in model.labels."
        )
    model.dims = {"samples": extractor.sampling_rate}
    has_more_strides = getattr(config, "add_adapter", False)
    return {
        "normalize": extractor.do_normalize,
        "blank": blank,
        "hop_length": None if has_more_strides else config.inputs_to_logits_ratio,
    }


def _fill_in_whisper(
    model: Model, extractor: Any, tokenizer: Any, options: TransformersOptions
) -> dict[str, Any]:
    from transformers.models.whisper.tokenization_whisper import TASK_IDS, TO_LANGUAGE_CODE

    config, generation = model.module.config, model.module.generation_config
    vocabulary = {} if tokenizer is None else tokenizer.get_vocab()
    if "<|notimestamps|>" not in vocabulary:
        raise InputError(
            f"'{options.name}' has no tokenizer, which says what its outputs spell. Save its "
            "processor in the model's folder."
        )
    # An English-only model has the languages' tokens too, but was never trained on them.
    end = vocabulary["<|endoftext|>"]
    is_multilingual = getattr(generation, "is_multilingual", end != _END_OF_ENGLISH_ONLY)
    codes = {code: code for code in TO_LANGUAGE_CODE.values()} | TO_LANGUAGE_CODE
    languages = _tokens(codes, getattr(generation, "lang_to_id", None) or vocabulary)
    tasks = _tokens({task: task for task in TASK_IDS}, vocabulary)
    whisper = {
        "n_fft": extractor.n_fft,
        "start": generation.decoder_start_token_id,
        "end": end,
        "no_timestamps": vocabulary["<|notimestamps|>"],
        "suppress": generation.suppress_tokens or (),
        "suppress_first": generation.begin_suppress_tokens or (),
        "latest_first_timestamp": getattr(generation, "max_initial_timestamp_index", None),
        "context": config.max_target_positions,
    }
    model.dims = {"length": _CAPTURED_TOKENS}
    model.integer_limits = {"decoder_input_ids": config.vocab_size}
    model.tokenize = _portable(tokenizer, model)
    settings = {"hop_length": extractor.hop_length, "whisper": whisper}
    if not is_multilingual:
        return settings
    whisper |= {"languages": languages, "tasks": tasks}
    return settings | _saved_choices(model.module, {"language": languages, "task": tasks})


def _tokens(codes: dict[str, str], vocabulary: dict[str, int]) -> dict[str, int]:
    spelt = {name: f"<|{code}|>" for name, code in codes.items()}
    return {name: vocabulary[token] for name, token in spelt.items() if token in vocabulary}


def _saved_choices(module: Any, choices: dict[str, dict[str, int]]) -> dict[str, str]:
    """The language and the task that a fine-tuned model was saved with, by name or as tokens."""
    generation = module.generation_config
    if named := {key: name for key in choices if (name := getattr(generation, key, None))}:
        return named
    pairs = (getattr(each, "forced_decoder_ids", None) for each in (generation, module.config))
    forced = {token for _, token in next(filter(None, pairs), ())}
    return {key: name for key in choices for name, id in choices[key].items() if id in forced}


def _portable(tokenizer: Any, model: Model) -> Tokenizer:
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.enable_truncation(model.module.config.max_target_positions)
    backend.enable_padding(pad_id=tokenizer.eos_token_id, pad_token=tokenizer.eos_token)
    return Tokenizer(backend.to_str(), model.inputs)
