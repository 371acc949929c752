"""From sentences to a transformers model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from modelpress.api import Array, InputError, TensorSpec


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
            padding="max_length" if isinstance(length, int) else "longest",
            truncation=True,
            max_length=length if isinstance(length, int) else self.longest,
            return_attention_mask=True,
            return_token_type_ids="token_type_ids" in names,
            return_tensors="np",
        )
        if missing := [name for name in names if name not in encoded]:
            raise InputError(
                f"the tokenizer does not make the input '{missing[0]}'. Give model.preprocess as "
                "file.py:function, from a text to the inputs."
            )
        return [encoded[spec.name].astype(spec.dtype) for spec in self.inputs]
