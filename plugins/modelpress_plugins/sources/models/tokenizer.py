"""From sentences to a transformers model's inputs."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelpress.api import Array, InputError, TensorSpec, Tokenizer

_PROBES: tuple[list[Any], ...] = (
    [" Café déjà vu, isn't it? 12 € 東京", "a"],
    [("Who's there?", "Nobody,  I think.")],
)


def tokenizer_of(
    tokenizer: Any, inputs: Sequence[TensorSpec], longest: int
) -> "Tokenizer | Tokenize":
    """One that builds can hold, unless transformers adds work of its own to `tokenizers`'."""
    original = Tokenize(tokenizer, inputs, longest)
    if not hasattr(tokenizer, "backend_tokenizer") or tokenizer.pad_token is None:
        return original
    backend, length = copy.deepcopy(tokenizer.backend_tokenizer), inputs[0].shape[-1]
    kept = min(length, longest) if isinstance(length, int) else longest
    backend.enable_truncation(kept, direction=tokenizer.truncation_side)
    backend.enable_padding(
        direction=tokenizer.padding_side,
        pad_id=tokenizer.pad_token_id,
        pad_type_id=tokenizer.pad_token_type_id,
        pad_token=tokenizer.pad_token,
        length=length if isinstance(length, int) else None,
    )
    portable = Tokenizer(backend.to_str(), inputs)
    try:
        pairs = [pair for x in _PROBES for pair in zip(portable(x), original(x), strict=True)]
    except (InputError, ValueError):  # It takes more than texts.
        return original
    return portable if all(np.array_equal(*pair) for pair in pairs) else original


@dataclass(frozen=True)
class Tokenize:
    """Pads and truncates to a fixed length, or else pads to the longest text in the batch."""

    tokenizer: Any
    inputs: Sequence[TensorSpec]
    longest: int

    def __call__(self, texts: Sequence[str]) -> list[Array]:
        length = self.inputs[0].shape[-1]
        names = [spec.name for spec in self.inputs]
        encoded = self.tokenizer(
            list(texts),
            truncation=True,
            max_length=min(length, self.longest) if isinstance(length, int) else self.longest,
            return_attention_mask=True,
            return_token_type_ids="token_type_ids" in names,
        )
        encoded = self.tokenizer.pad(
            encoded,
            padding="max_length" if isinstance(length, int) else "longest",
            max_length=length if isinstance(length, int) else None,
            return_tensors="np",
        )
        if missing := [name for name in names if name not in encoded]:
            raise InputError(
                f"the tokenizer does not make the input '{missing[0]}'. Give model.preprocess as "
                "file.py:function, from a text to the inputs."
            )
        return [encoded[spec.name].astype(spec.dtype) for spec in self.inputs]
