"""Running a model that writes one token at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from modelpress.errors import InputError, StageError
from modelpress.serving.specs import Array, TensorSpec

T = TypeVar("T")

Step: TypeAlias = Callable[[Sequence[int]], Array]
"""Appends tokens to one sequence, and returns the logits of the token after them."""


class Runner(Protocol):
    """A build or the source, as a task that generates sees it."""

    def __call__(self, *inputs: Array) -> list[Array]:
        """The outputs for one array per input."""

    def decoder(self, inputs: Sequence[Array]) -> Step:
        """Start an empty sequence. `inputs` are a batch of one, whose tokens are ignored."""


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How a model's first output, logits of [batch, length, vocabulary], follows its tokens.

    Each position depends only on the tokens up to it, and on the other inputs.
    """

    tokens: str
    """The input that takes the tokens so far, as [batch, length]."""
    mask: str | None = None
    """The input that marks which of them are not padding, if there is one."""
    context: int
    """The most tokens in a sequence."""
    stop: tuple[int, ...] = ()
    """The tokens that end a sequence."""

    def position(self, specs: Sequence[TensorSpec]) -> int:
        """Where the tokens stand among the inputs."""
        return [spec.name for spec in specs].index(self.tokens)

    def given(self, specs: Sequence[TensorSpec], inputs: Sequence[T]) -> list[T]:
        """The inputs that stay the same from step to step: those of an encoder."""
        pairs = zip(specs, inputs, strict=True)
        return [item for spec, item in pairs if spec.name not in (self.tokens, self.mask)]

    def inputs_for(
        self, specs: Sequence[TensorSpec], given: Sequence[Array], tokens: Sequence[int]
    ) -> list[Array]:
        """All inputs for one sequence. An input of fixed length is padded at its end."""
        length, others = specs[self.position(specs)].shape[1], iter(given)
        padding = (0, length - len(tokens) if isinstance(length, int) else 0)
        rows = {self.tokens: tokens, self.mask: [1] * len(tokens)}
        return [
            np.pad(np.array(rows[spec.name], spec.dtype), padding)[None]
            if spec.name in rows
            else next(others)
            for spec in specs
        ]


def joined(rows: Sequence[Sequence[Array]]) -> list[Array]:
    """One batch from the inputs of single sequences. Zeros follow the shorter ones."""
    batch = []
    for arrays in zip(*rows, strict=True):
        shape = np.max([array.shape for array in arrays], axis=0)
        batch.append(np.concatenate([np.pad(x, [(0, n) for n in shape - x.shape]) for x in arrays]))
    return batch


def logits_of(
    run: Callable[..., list[Array]],
    specs: Sequence[TensorSpec],
    decoding: Decoding,
    given: Sequence[Array],
    tokens: Sequence[int],
) -> Array:
    """For each token, those of the next, from one call. A fixed batch is filled with copies."""
    batch = specs[0].shape[0]
    inputs = decoding.inputs_for(specs, given, tokens)
    copies = batch if isinstance(batch, int) else 1
    return run(*(array.repeat(copies, axis=0) for array in inputs))[0][0, : len(tokens)]


def recomputing(
    run: Callable[..., list[Array]],
    specs: Sequence[TensorSpec],
    decoding: Decoding,
    given: Sequence[Array],
) -> Step:
    """For a model without a cache: each step runs the whole sequence again."""
    sequence: list[int] = []

    def step(tokens: Sequence[int]) -> Array:
        sequence.extend(tokens)
        return logits_of(run, specs, decoding, given, sequence)[-1]

    return step


def check_tokens(tokens: Sequence[int], before: int, context: int, vocabulary: int) -> None:
    """Some runtimes look an unknown token up as zeros, and take any position."""
    array = np.asarray(tokens)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
        raise InputError(f"give a list of one or more token ids, not {tokens!r:.60}.")
    if (strays := array[(array < 0) | (array >= vocabulary)]).size:
        raise InputError(
            f"there is no token {strays[0]}: the model has 0 to {vocabulary - 1}. Check that the "
            "ids come from its tokenizer."
        )
    if before + len(array) > context:
        raise InputError(
            f"the sequence has {before + len(array)} tokens, and the model's context holds "
            f"{context}. Shorten it."
        )


def checked(step: Step, context: int, vocabulary: int) -> Step:
    """The same, refusing unknown tokens, sequences past the context, and NaN."""
    count = 0

    def checked_step(tokens: Sequence[int]) -> Array:
        nonlocal count
        check_tokens(tokens, count, context, vocabulary)
        logits = step(tokens)
        count += len(tokens)
        if not np.isfinite(logits.max()):
            raise StageError(f"the build gives NaN or infinity after token {count}.")
        return logits

    return checked_step
