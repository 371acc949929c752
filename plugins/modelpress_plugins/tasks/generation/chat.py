"""From a list of messages to a prompt, by the model's template and as transformers renders it."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from modelpress.api import InputError, describe


def prompt_of(messages: Sequence[Any], template: str, special_tokens: Mapping[str, str]) -> str:
    try:
        return _compiled(template).render(
            messages=messages, add_generation_prompt=True, **special_tokens
        )
    except (TemplateError, TypeError) as error:
        raise InputError(f"the chat template refuses these messages: {describe(error)}") from error


@functools.lru_cache(maxsize=4)
def _compiled(template: str) -> Template:
    """A template comes from a model's repository, so it runs in Jinja's sandbox."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": _refuse, "strftime_now": _now}
    return environment.from_string(template)


class _GenerationTag(Extension):
    """It marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 - as in Jinja's class

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(format: str) -> str:
    return datetime.datetime.now().strftime(format)
