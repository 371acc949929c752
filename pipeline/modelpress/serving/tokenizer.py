"""From texts to a model's inputs, by a `tokenizer.json` and without transformers."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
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
        self._ahead: dict[str, Any] = {}
        self._unknown_id = functools.cache(self._find_unknown_id)

    @property
    def longest(self) -> int:
        """How many tokens the model takes."""
        return int(self._backend()[0].truncation["max_length"])

    @property
    def masks_padding(self) -> bool:
        """Whether the model is told of padding, so that texts can share a batch."""
        return any(spec.name == "attention_mask" for spec in self.inputs)

    @property
    def pads_left(self) -> bool:
        """Whether padding stands before a text."""
        return bool(self._backend()[1]["direction"] == "left")

    @property
    def special_ids(self) -> list[int]:
        """The tokens that it adds to texts: around them, between them and as padding."""
        return [*self.encode("").ids, *self.encode(("", "")).ids, self._backend()[1]["pad_id"]]

    @property
    def marks_subwords(self) -> bool:
        """Whether a piece that continues a word has a prefix, such as BERT's `##`."""
        return bool(getattr(self._backend()[0].model, "continuing_subword_prefix", None))

    def piece(self, id: int) -> str | None:
        """A token as the vocabulary spells it. None for the token that stands for unknown text."""
        return None if id == self._unknown_id() else str(self._backend()[0].id_to_token(id))

    def join(self, pieces: Sequence[str]) -> str:
        """The text that some pieces spell."""
        decoder = self._backend()[0].decoder
        return " ".join(pieces) if decoder is None else str(decoder.decode(list(pieces)))

    def whole(self, text: str, *, add_special_tokens: bool = True) -> Any:
        """The `tokenizers.Encoding` of a text, however long it is."""
        return self._encoded(text, {"max_length": 2**31}, add_special_tokens=add_special_tokens)

    def text(self, ids: Sequence[int]) -> str:
        """What some tokens spell, without the special ones."""
        return str(self._backend()[0].decode(list(ids)))

    def lengths(self, texts: Sequence[Any]) -> list[int]:
        """How many tokens each text or pair has, as far as the model takes them."""
        return [len(self.encode(text)) for text in texts]

    @contextlib.contextmanager
    def measuring(self, texts: Sequence[Any]) -> Iterator[list[int]]:
        """Give their `lengths`. Within the block, a call with one of them reuses that work."""
        encodings = list(map(self.encode, texts))
        self._ahead = {t: e for t, e in zip(texts, encodings, strict=True) if isinstance(t, str)}
        try:
            yield list(map(len, encodings))
        finally:
            self._ahead = {}

    def __call__(self, texts: Sequence[Any]) -> list[Array]:
        """An array for each input, with a row for each text."""
        # Padding changes an encoding, so each serves once.
        known = [self._ahead.pop(text, None) if isinstance(text, str) else None for text in texts]
        return self.arrays([e or self.encode(t) for t, e in zip(texts, known, strict=True)])

    def encode(self, text: Any, *, in_words: bool = False, **truncation: Any) -> Any:
        """The `tokenizers.Encoding` of a text or a pair or, `in_words`, of a list of words.

        `truncation` may change `max_length`, `stride`, `strategy` and `direction`.
        """
        return self._encoded(text, truncation, is_pretokenized=in_words)

    def _encoded(self, text: Any, truncation: dict[str, Any], **options: Any) -> Any:
        backend, _ = self._backend(**truncation)
        parts = text if isinstance(text, tuple) else (text,)
        try:
            return backend.encode(*parts, **options)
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

    def _find_unknown_id(self) -> int | None:
        model = json.loads(self.definition)["model"]
        token = model.get("unk_token")
        return self._backend()[0].token_to_id(token) if token else model.get("unk_id")

    def _load(self, **truncation: Any) -> tuple[Any, dict[str, Any]]:
        import tokenizers  # Only text models pay for it.

        backend = tokenizers.Tokenizer.from_str(self.definition)
        padding, usual = backend.padding, backend.truncation
        if padding is None or usual is None:
            raise InputError(f"{FILE} does not say how to pad and truncate. Build it again.")
        backend.enable_truncation(**usual | truncation)
        backend.no_padding()
        keys = ("direction", "pad_id", "pad_type_id", "pad_token")
        return backend, {key: padding[key] for key in keys}
