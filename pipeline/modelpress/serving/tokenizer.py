"""From texts to a model's inputs, by a `tokenizer.json` and without transformers."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelpress.errors import InputError
from modelpress.serving.specs import Array, TensorSpec

FILE = "tokenizer.json"

_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class Tokenizer:
    """A model's `tokenize` that its builds can hold. Call it with texts, or pairs of texts.

    It pads to the inputs' length if that is fixed, and else to the longest text in the batch.
    """

    def __init__(self, definition: str, inputs: Sequence[TensorSpec]) -> None:
        self.definition = definition
        """The text of a `tokenizer.json`, with its truncation and padding set."""
        self.inputs = inputs
        """The model's."""
        self._backend = functools.cache(self._load)

    @property
    def longest(self) -> int:
        """How many tokens the model takes."""
        return int(self._backend()[0].truncation["max_length"])

    @property
    def masks_padding(self) -> bool:
        """Whether the model is told of padding, so that texts can share a batch."""
        return any(spec.name == "attention_mask" for spec in self.inputs)

    def __call__(self, texts: Sequence[Any]) -> list[Array]:
        """An array for each input, with a row for each text."""
        return self.arrays([self.encode(text) for text in texts])

    def encode(self, text: Any, *, in_words: bool = False, **truncation: Any) -> Any:
        """The `tokenizers.Encoding` of a text or a pair or, `in_words`, of a list of words.

        `truncation` may change `max_length`, `stride` and `strategy`.
        """
        backend, _ = self._backend(**truncation)
        parts = text if isinstance(text, tuple) else (text,)
        try:
            return backend.encode(*parts, is_pretokenized=in_words)
        except Exception as error:  # The library raises bare exceptions.
            raise InputError(f"cannot tokenize {text!r:.60}: {error}") from error

    def arrays(self, encodings: Sequence[Any]) -> list[Array]:
        """An array for each input. The encodings are padded in place, so their positions match."""
        if unknown := [spec.name for spec in self.inputs if spec.name not in _FIELDS]:
            raise InputError(
                f"the tokenizer does not make the input '{unknown[0]}'. Give model.preprocess as "
                "file.py:function, from a text to the inputs."
            )
        (_, padding), fixed = self._backend(), self.inputs[0].shape[-1]
        length = fixed if isinstance(fixed, int) else max(1, *map(len, encodings))
        for encoding in encodings:
            encoding.pad(length, **padding)
        return [
            np.array([getattr(encoding, _FIELDS[spec.name]) for encoding in encodings], spec.dtype)
            for spec in self.inputs
        ]

    def _load(self, **truncation: Any) -> tuple[Any, dict[str, Any]]:
        import tokenizers  # Only text models pay for it.

        backend = tokenizers.Tokenizer.from_str(self.definition)
        padding = backend.padding
        backend.enable_truncation(**backend.truncation | truncation)
        backend.no_padding()
        keys = ("direction", "pad_id", "pad_type_id", "pad_token")
        return backend, {key: padding[key] for key in keys}
