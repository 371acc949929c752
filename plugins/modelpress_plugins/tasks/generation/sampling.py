"""Choosing tokens, one after the other."""

from collections.abc import Iterator, Sequence

import numpy as np

from modelpress.api import Array, Step
from modelpress_plugins.tasks.generation import GenerationOptions


def new_tokens(
    step: Step, prompt: Sequence[int], context: int, options: GenerationOptions
) -> Iterator[int]:
    """Up to and with a stop token."""
    rng, pending = np.random.default_rng(options.seed), prompt
    for _ in range(min(options.max_new_tokens, context - len(prompt))):
        logits = step(pending)
        token = drawn(logits, options, rng) if options.temperature else int(logits.argmax())
        yield token
        if token in options.stop_tokens:
            return
        pending = [token]


def drawn(logits: Array, options: GenerationOptions, rng: np.random.Generator) -> int:
    weights = np.exp((logits.astype(np.float64) - logits.max()) / options.temperature)
    if options.top_p < 1:
        descending = np.sort(weights)[::-1]
        totals = descending.cumsum()
        weights[weights < descending[totals.searchsorted(options.top_p * totals[-1])]] = 0
    return int(rng.choice(len(weights), p=weights / weights.sum()))
