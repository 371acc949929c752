"""From tokens to text, as they come."""

from collections.abc import Iterable, Iterator, Sequence

from modelpress.api import Tokenizer

_LEAD = 8
"""So many of the prompt's tokens are spelled too, as a text's first space would be dropped."""


def spelled(tokenizer: Tokenizer, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
    """A character may take several tokens, and waits until it is whole."""
    held = list(prompt[-_LEAD:])
    known, done = len(held), len(tokenizer.text(held))
    for token in tokens:
        held.append(token)
        text = tokenizer.text(held)
        if len(text) > done and not text.endswith("\N{REPLACEMENT CHARACTER}"):
            yield text[done:]
            held = held[known:]
            known, done = len(held), len(tokenizer.text(held))
    if rest := tokenizer.text(held)[done:]:
        yield rest


def until(stops: Sequence[str], pieces: Iterable[str]) -> Iterator[str]:
    """The text before the first stop. What may be the start of one waits."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        waiting = (n for n in range(len(held)) if any(s.startswith(held[n:]) for s in stops))
        if free := next(waiting, len(held)):
            yield held[:free]
            held = held[free:]
    if held:
        yield held
