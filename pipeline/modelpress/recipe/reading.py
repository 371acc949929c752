"""From a YAML file to plain data that remembers its line numbers."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.tag import Tag

from modelpress.errors import InputError
from modelpress.recipe.limits import MAX_BYTES, MAX_NUMBER_LENGTH, MAX_VALUES, Size
from modelpress.recipe.syntax import YamlNode, read_tree

Key: TypeAlias = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name: Tag(suffix=_TAG + name) for name in ("int", "float", "bool", "null")}
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(?P<fraction>\.[0-9]+)?")
_TEXT = {_TAG + name for name in ("str", "timestamp", "value", "merge")}


@dataclass
class Document:
    path: Path
    data: Any
    lines: dict[Key, int] = field(default_factory=dict)
    overridden: dict[Key, str] = field(default_factory=dict)
    """The dotted key by which `--set` replaced a value."""
    size: Size = field(default_factory=Size)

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
    document = Document(path, None)
    root, version = read_tree(content, path)
    if root is not None:
        document.data = _Expansion(document, version).value(root, (), 0)
    return document


class _Expansion:
    def __init__(self, document: Document, version: tuple[int, int]) -> None:
        self.document = document
        yaml = YAML(typ="safe", pure=True)
        yaml.version = version
        self.constructor = yaml.constructor
        self.patterns = yaml.resolver.versioned_resolver
        """By a scalar's first character, the tags that it may have and their patterns."""

    def refuse(self, node: YamlNode, message: str) -> InputError:
        return InputError(f"{self.document.path}:{node.line}: {message}")

    def count(self, node: YamlNode, depth: int, name: str | None) -> None:
        self.document.size.add(f"{self.document.path}:{node.line}", node.text, depth, name)

    def tag(self, node: YamlNode) -> str:
        if node.tag is not None:
            return node.tag
        for tag, pattern in self.patterns.get(node.text[:1], ()) if node.plain else ():
            if pattern.match(node.text):
                return tag
        return _TAG + ("str" if node.kind == "scalar" else node.kind)

    def value(self, node: YamlNode, key: Key, depth: int, name: str | None = None) -> Any:
        self.count(node, depth, name)
        self.document.lines.setdefault(key, node.line)
        tag = self.tag(node)
        if node.kind == "scalar" and tag in _TEXT:
            return node.text
        if node.kind == "scalar" and tag in _TYPED:
            return self.typed(node, tag)
        if node.kind == "map" and tag == _TAG + "map":
            return self.mapping(node, key, depth + 1)
        if node.kind == "seq" and tag == _TAG + "seq":
            return [self.value(item, (*key, i), depth + 1) for i, item in enumerate(node.items)]
        raise self.refuse(node, f"a recipe cannot hold the tag '{tag:.80}'. Remove it.")

    def typed(self, node: YamlNode, tag: str) -> Any:
        if len(node.text) <= MAX_NUMBER_LENGTH:
            # What most long lists hold, and ruamel is slow.
            if node.tag is None and (decimal := _DECIMAL.fullmatch(node.text)):
                return float(node.text) if decimal["fraction"] else int(node.text)
            construct = self.constructor.yaml_constructors[tag]
            with contextlib.suppress(ValueError, LookupError):
                return construct(self.constructor, ScalarNode(_TYPED[tag], node.text))
        raise self.refuse(node, f"cannot read the value '{node.text:.40}'. Correct or quote it.")

    def mapping(self, node: YamlNode, key: Key, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: list[YamlNode] = []
        for name, item in zip(node.items[::2], node.items[1::2], strict=True):
            if name.kind != "scalar":
                raise self.refuse(name, "a key must be a word, not a list or a mapping.")
            if name.tag == _TAG + "merge" or (name.plain and name.text == "<<"):
                if item.kind == "seq":
                    self.count(item, depth, name.text)
                merged += item.items if item.kind == "seq" else [item]
            elif name.text in own:
                first = self.document.lines[(*key, name.text)]
                raise self.refuse(
                    name, f"the key '{name.text:.80}' is a duplicate of line {first}. Remove one."
                )
            else:
                self.document.lines.setdefault((*key, name.text), name.line)
                own[name.text] = self.value(item, (*key, name.text), depth, name.text)
            if len(merged) > MAX_VALUES:
                break  # Counting them refuses the recipe.
        parts = [own]
        for item in merged:
            if item.kind != "map":
                raise self.refuse(item, "'<<' merges a mapping, or a list of mappings.")
            parts.append(self.value(item, key, depth))
        return {name: value for part in reversed(parts) for name, value in part.items()}
