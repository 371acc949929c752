"""Reading which modules a source file imports."""

import ast
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Import(NamedTuple):
    module: str
    member: str | None
    """What `from module import` names."""
    alias: str
    is_certain: bool
    """Whether importing the file runs it: it is in no function, `if` or `try`."""


def imports_in(tree: ast.Module, package: str) -> Iterator[Import]:
    """Without those that are only for type checkers. Relative ones start at `package`."""
    pending: list[ast.AST] = list(tree.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from read_import(node, package, is_certain=node in tree.body)
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            pending += node.orelse
        elif not isinstance(node, ast.expr):
            pending += ast.iter_child_nodes(node)


def read_import(
    node: ast.Import | ast.ImportFrom, package: str, is_certain: bool
) -> Iterator[Import]:
    for name in node.names:
        alias = name.asname or name.name
        if isinstance(node, ast.Import):
            yield Import(name.name, None, alias, is_certain)
        else:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield Import(module, name.name, alias, is_certain)


def reexports(path: Path) -> dict[str, tuple[str, str]]:
    """The module and the member behind each name that a file of the host imports from the host."""
    nodes = (node for node in ast.walk(parse(path)) if isinstance(node, ast.ImportFrom))
    return {
        each.alias: (each.module, str(each.member))
        for node in nodes
        for each in read_import(node, "modelpress", is_certain=False)
        if each.module.partition(".")[0] == "modelpress"
    }


def parse(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes(), path)
