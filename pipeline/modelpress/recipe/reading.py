"""From a YAML file to plain data that remembers its line numbers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError

from modelpress.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Counted with every alias written out."""

Key: TypeAlias = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("int", "float", "bool", "null")}
_TEXT = {_TAG + name for name in ("str", "timestamp", "value", "merge")}


@dataclass
class Document:
    path: Path
    data: Any
    lines: dict[Key, int] = field(default_factory=dict)
    overridden: dict[Key, str] = field(default_factory=dict)
    """The dotted key by which `--set` replaced a value."""

    def where(self, key: Key) -> str:
        """Where the value at `key`, or else the nearest one around it, was typed."""
        around = [key[:length] for length in range(len(key), -1, -1)]
        for prefix in around:
            if prefix in self.overridden:
                return f"{self.path}, --set {self.overridden[prefix]}"
        line = next((self.lines[prefix] for prefix in around if prefix in self.lines), 1)
        return f"{self.path}:{line}"

    def error(self, key: Key, message: str) -> InputError:
        return InputError(f"{self.where(key)}: {message}")


def read_recipe(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read the recipe {path}: {error.strerror}. Give the path of a YAML file."
        ) from error
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path} is larger than a recipe may be ({MAX_BYTES:,} bytes). "
            "Check that it is a recipe, and move long lists of labels into a file."
        )
    document = parse(content, path)
    if not isinstance(document.data, dict):
        raise document.error((), "a recipe is a mapping with the keys name, model and stages.")
    return document


def parse(content: bytes | str, path: Path) -> Document:
    """Read YAML 1.2. Keys are always text, and no two places share an aliased value."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(content)
    except YAMLError as error:
        raise _syntax_error(error, path) from error
    document = Document(path, None)
    if root is not None:
        document.data = _Expansion(document, yaml).value(root, (), 0)
    return document


def _syntax_error(error: YAMLError, path: Path) -> InputError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return InputError(f"{path} is not YAML text. Save the recipe as UTF-8.")
    problem = str(getattr(error, "problem", ""))
    if isinstance(error, MaxDepthExceededError):
        cause = f"the recipe is nested more than {MAX_DEPTH} deep. Flatten it."
    elif "'\\t'" in problem:
        cause = "YAML does not allow a tab here. Indent with spaces."
    else:
        context = getattr(error, "context", None)
        opened = getattr(error, "context_mark", None)
        start = f" ({context} that starts on line {opened.line + 1})" if context and opened else ""
        cause = f"this is not valid YAML: {problem}{start}. Check indentation, brackets and quotes."
    return InputError(f"{path}:{mark.line + 1}: {cause}")


class _Expansion:
    def __init__(self, document: Document, yaml: YAML) -> None:
        self.document = document
        self.constructor = yaml.constructor
        self.count = 0

    def refuse(self, node: Node, message: str) -> InputError:
        return InputError(f"{self.document.path}:{node.start_mark.line + 1}: {message}")

    def value(self, node: Node, key: Key, depth: int) -> Any:
        self.count += 1
        if self.count > MAX_VALUES:
            raise self.refuse(
                node, f"with its aliases written out, the recipe has over {MAX_VALUES:,} values."
            )
        if depth > MAX_DEPTH:
            raise self.refuse(
                node, f"the recipe is nested more than {MAX_DEPTH} deep, or an alias holds itself."
            )
        self.document.lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, MappingNode) and node.tag == _TAG + "map":
            return self.mapping(node, key, depth + 1)
        if isinstance(node, SequenceNode) and node.tag == _TAG + "seq":
            return [self.value(item, (*key, i), depth + 1) for i, item in enumerate(node.value)]
        if isinstance(node, ScalarNode) and node.tag in _TEXT:
            return node.value
        if isinstance(node, ScalarNode) and node.tag in _TYPED:
            try:
                return self.constructor.construct_object(node)
            except (ValueError, LookupError):
                raise self.refuse(node, f"cannot read the value '{node.value:.40}'.") from None
        raise self.refuse(node, f"a recipe cannot hold the tag '{node.tag}'. Remove it.")

    def mapping(self, node: MappingNode, key: Key, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        merged: list[Node] = []
        for name, item in node.value:
            if not isinstance(name, ScalarNode):
                raise self.refuse(name, "a key must be a word, not a list or a mapping.")
            if name.tag == _TAG + "merge":
                merged += item.value if isinstance(item, SequenceNode) else [item]
            elif name.value in result:
                first = self.document.lines[(*key, name.value)]
                raise self.refuse(
                    name, f"the key '{name.value}' is a duplicate of line {first}. Remove one."
                )
            else:
                self.document.lines.setdefault((*key, name.value), name.start_mark.line + 1)
                result[name.value] = self.value(item, (*key, name.value), depth)
        for item in merged:
            if not isinstance(item, MappingNode):
                raise self.refuse(item, "'<<' merges a mapping, or a list of mappings.")
            result = self.value(item, key, depth) | result
        return result
