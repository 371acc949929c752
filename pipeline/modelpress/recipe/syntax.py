"""From YAML text to a tree of nodes, given up as soon as it passes a limit."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import ruamel.yaml
import yaml

from modelpress.errors import InputError
from modelpress.recipe.limits import Size

SLOW_PARSER_BYTES = 10_000

_KINDS = {"ScalarEvent": "scalar", "SequenceStartEvent": "seq", "MappingStartEvent": "map"}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(slots=True, eq=False)
class YamlNode:
    kind: str
    """`scalar`, `seq` or `map`."""
    line: int
    tag: str | None
    """Only one that is written out."""
    text: str
    plain: bool
    """Whether a scalar is without quotes, so that its text decides its type."""
    items: list["YamlNode"]
    """A mapping's keys and values alternate. An alias is the very node that it names."""


Tree: TypeAlias = tuple[YamlNode | None, tuple[int, int]]
"""The root, if the text has one, and the version of YAML."""


def read_tree(content: bytes | str, path: Path) -> Tree:
    """Parse with libyaml, which is fifty times as fast as ruamel's parser.

    ruamel's knows the corners of YAML 1.2, such as a dot in an anchor, and words errors better,
    so it has the last word on a text that is short enough.
    """
    try:
        return _compose(yaml.parse(content, _LOADER), path)
    except (yaml.YAMLError, UnicodeError) as error:
        if len(content) > SLOW_PARSER_BYTES:
            raise _syntax_error(error, path) from error
    try:
        return _compose(ruamel.yaml.YAML(typ="safe", pure=True).parse(content), path)
    # It asserts that it knows the version in `%YAML`, and leaves a bad escape to `chr`.
    except (ruamel.yaml.YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise _syntax_error(error, path) from error


def _compose(events: Iterable[Any], path: Path) -> Tree:
    """The two parsers' events differ only in their module."""
    root, version, size = None, (1, 2), Size()
    anchors: dict[str, YamlNode] = {}
    around: list[YamlNode] = []
    for event in events:
        name, line = type(event).__name__, event.start_mark.line + 1
        if name in _KINDS:
            tag = None if event.tag == "!" else event.tag
            text, plain = (event.value, event.implicit[0]) if name == "ScalarEvent" else ("", False)
            node = YamlNode(_KINDS[name], line, tag, text, plain, [])
            if event.anchor is not None:
                anchors[event.anchor] = node
        elif name == "AliasEvent":
            if event.anchor not in anchors:
                raise InputError(
                    f"{path}:{line}: found the undefined alias '*{event.anchor:.80}'. "
                    "Define it above with &, or put the text in quotes."
                )
            node = anchors[event.anchor]
        else:
            if name in ("SequenceEndEvent", "MappingEndEvent"):
                around.pop()
            elif name == "DocumentStartEvent":
                if root is not None:
                    raise InputError(f"{path}:{line}: a second document starts here. Remove it.")
                version = event.version or version
            continue
        in_mapping = bool(around) and around[-1].kind == "map"
        is_key = in_mapping and node.kind == "scalar" and not len(around[-1].items) % 2
        if not is_key:  # A key is counted with its value.
            size.add(f"{path}:{line}", "", len(around), "" if in_mapping else None)
        if around:
            around[-1].items.append(node)
        else:
            root = node
        if name in ("SequenceStartEvent", "MappingStartEvent"):
            around.append(node)
    return root, version


def _syntax_error(error: Exception, path: Path) -> InputError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return InputError(f"{path} is not YAML text. Save the recipe as YAML 1.2, in UTF-8.")
    problem = str(getattr(error, "problem", ""))
    if "'\\t'" in problem:
        cause = "YAML does not allow a tab here. Indent with spaces."
    else:
        context = getattr(error, "context", None)
        opened = getattr(error, "context_mark", None)
        start = f" ({context} that starts on line {opened.line + 1})" if context and opened else ""
        cause = f"this is not valid YAML: {problem}{start}. Check indentation, brackets and quotes."
    return InputError(f"{path}:{mark.line + 1}: {cause}")
