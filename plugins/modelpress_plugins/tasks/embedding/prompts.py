"""Putting a prompt before each text."""

from collections.abc import Callable, Sequence
from typing import Any

from modelpress.api import Array, InputError, Tokenizer, suggest
from modelpress_plugins.tasks.embedding import EmbeddingOptions

Tokenize = Callable[[Sequence[str]], Sequence[Array]]


def chosen_prompt(options: EmbeddingOptions) -> str:
    prompt, name = options.prompt, options.prompt_name
    if prompt is None and name is not None:
        if name not in options.prompts:
            hint = suggest(name, options.prompts) if options.prompts else "Give it as `prompt`."
            raise InputError(f"the model has no prompt called '{name}'. {hint}")
        prompt = options.prompts[name]
    prompt = prompt or ""
    if options.fixed_prompt not in (None, prompt):
        raise InputError(
            "the model leaves its prompt out of the pooling, and its graph was made for "
            f"{options.fixed_prompt!r}. Make another build, with {prompt!r} as model.task.prompt."
        )
    return prompt


def prompted(tokenize: Tokenize, prompt: str) -> Tokenize:
    def with_prompt(texts: Sequence[str]) -> Sequence[Array]:
        return tokenize([prompt + text for text in texts])

    if isinstance(tokenize, Tokenizer):
        return _PromptedTokenizer(tokenize, with_prompt)
    return with_prompt


class _PromptedTokenizer(Tokenizer):
    """Still a `Tokenizer`, so that `predict` sorts the texts by length and knows of the mask."""

    def __init__(self, plain: Tokenizer, with_prompt: Tokenize) -> None:
        super().__init__(plain.definition, plain.inputs)
        self._with_prompt = with_prompt

    def __call__(self, texts: Sequence[Any]) -> list[Array]:
        return list(self._with_prompt(texts))
