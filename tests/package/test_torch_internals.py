"""What an upgrade of torch may break without notice stands in one module."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from modelpress.api import torch_internals

ROOT = Path(__file__).parents[2]
EXEMPT = (
    "pipeline/modelpress/torch_internals.py",
    "plugins/modelpress_plugins/targets/mkldnn/runtime/onednn.py",
    "plugins/modelpress_plugins/targets/litert/delegation.py",  # LiteRT's, not torch's.
    "plugins/modelpress_plugins/mlflow/",  # It never touches torch.
    "plugins/modelpress_plugins/sources/models/generators.py",  # transformers', not torch's.
)
OF_PYTHON = {"_replace", "_asdict", "_fields", "_make", "_getframe", "_exit"}


def private_uses(code):
    """Private imports from torch, `mock`, and private attributes that the file does not define."""
    nodes = list(ast.walk(ast.parse(code)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = [node for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")]
    defined = {node.attr for node in own} | OF_PYTHON
    defined |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}

    def is_private(node):
        if isinstance(node, ast.Import | ast.ImportFrom):
            pattern = r"\btorch\b.*([ .]_[a-zA-Z]|\.experimental)|\bmock\b"
            return re.search(pattern, ast.unparse(node))
        if isinstance(node, ast.Constant):
            return re.fullmatch(r"torch[\w.]*\._[a-zA-Z][\w.:]*", str(node.value))
        if isinstance(node, ast.Attribute):
            from_torch = ast.unparse(node).startswith("torch.")
            return re.match("_[a-zA-Z]", node.attr) and (from_torch or node.attr not in defined)
        if isinstance(node, ast.Call) and re.fullmatch("(get|has|set)attr", ast.unparse(node.func)):
            return re.match("'_[a-zA-Z]", ast.unparse(node.args[1]))
        return False

    return [f"{node.lineno}: {ast.unparse(node)}" for node in nodes if is_private(node)]


def test_no_other_module_uses_a_private_interface():
    files = [file for top in ("pipeline", "plugins") for file in (ROOT / top).rglob("*.py")]
    names = [file.relative_to(ROOT).as_posix() for file in files]
    assert EXEMPT[0] in names
    found = [
        f"{name}:{use}"
        for name in names
        if not name.startswith(EXEMPT)
        for use in private_uses((ROOT / name).read_text(encoding="utf-8"))
    ]
    assert not found, "Move these to modelpress.torch_internals"


@pytest.mark.parametrize(
    "code",
    [
        "import torch._dynamo",
        "from torch.export import _patches",
        "from torch.utils._pytree import tree_map",
        "from torch.fx.experimental.proxy_tensor import make_fx",
        "from unittest import mock",
        "def _check(): torch._check(True)",
        "op._schema.name",
        "self.script._type()",
        "getattr(module, '_orig_mod', None)",
        "importlib.import_module('torch._decomp')",
    ],
)
def test_each_way_to_reach_one_is_noticed(code):
    assert len(private_uses(code)) == 1


def test_torch_checks_are_strict_again_after_a_failed_trace():
    with pytest.raises(RuntimeError, match="too short"), torch_internals.checks_on_tensors():
        torch._check(torch.tensor(False), lambda: "too short")
    with pytest.raises(TypeError):
        torch._check(torch.tensor(True))


def test_only_asking_for_them_loads_torch_and_that_leaves_out_its_compiler():
    code = (
        "import sys, modelpress.api as api; assert 'torch' not in sys.modules; "
        "api.torch_internals; assert not {'sympy', 'torch._dynamo'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
