"""A `tokenizer.json` that a recipe gives beside a saved model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from modelpress.api import InputError, TensorSpec, Tokenizer, describe

_USUAL_LENGTH = 512
_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")


def read_tokenizer(path: Path, inputs: Sequence[TensorSpec], longest: int | None) -> Tokenizer:
    """`path` is the file, or a folder with it and perhaps with a `tokenizer_config.json`."""
    file, settings = (
        path / "tokenizer.json" if path.is_dir() else path,
        path / "tokenizer_config.json",
    )
    try:
        backend = tokenizers.Tokenizer.from_file(str(file))
        config = json.loads(settings.read_text(encoding="utf-8")) if settings.is_file() else {}
    except Exception as error:  # The library raises bare exceptions.
        raise InputError(
            f"cannot read the tokenizer {file}: {describe(error)}. Give a tokenizer.json as "
            "model.tokenizer, or the folder that `save_pretrained` wrote it to."
        ) from error
    truncation, fixed = backend.truncation or {}, inputs[0].shape[-1] if inputs[0].shape else None
    stated = (longest, fixed, config.get("model_max_length"), truncation.get("max_length"))
    length = next((n for n in stated if isinstance(n, int) and 0 < n < 10**9), _USUAL_LENGTH)
    backend.enable_truncation(
        min(length, fixed) if isinstance(fixed, int) else length,
        direction=config.get("truncation_side", truncation.get("direction", "right")),
    )
    backend.enable_padding(**_padding(backend, config, file))
    return Tokenizer(backend.to_str(), inputs)


def _padding(backend: Any, config: dict[str, Any], file: Path) -> dict[str, Any]:
    if backend.padding:
        keys = ("direction", "pad_id", "pad_type_id", "pad_token")
        return {key: backend.padding[key] for key in keys}
    named = [config.get(key) for key in ("pad_token", "eos_token")]
    tokens = [token["content"] if isinstance(token, dict) else token for token in named if token]
    for token in (*tokens, *_PAD_TOKENS):
        if (id := backend.token_to_id(token)) is not None:
            return {
                "direction": config.get("padding_side", "right"),
                "pad_id": id,
                "pad_token": token,
            }
    raise InputError(
        f"{file} does not say which token pads a text. Give model.tokenizer as a folder with it "
        "and a tokenizer_config.json that has `pad_token`."
    )
