"""What the tests of the pnnx and ncnn targets share."""

import contextlib
import runpy

import pytest
import torch

from modelpress.api import Build, Context, hookimpl
from modelpress.builds.build import ServedBuild
from modelpress.host.registry import registry
from modelpress.testing import model_of, run_stage
from modelpress_plugins.targets.pnnx.files import read_files
from tests.zoo import CASES, Case

RESNET = CASES["residual_network"]


def case_of(factory, *inputs, dims=None):
    """A case that is not in the zoo."""
    return Case(getattr(factory, "__name__", "case"), "", factory, list(inputs), dims=dims or {})


def operators_in(folder):
    return read_files(folder / "model.pnnx.param", folder / "model.pnnx.bin")


def script_of(folder):
    model = runpy.run_path(str(folder / "model_pnnx.py"))["Model"]()

    def run(*arrays):
        with torch.no_grad():
            result = model(*map(torch.from_numpy, arrays))
        return result if isinstance(result, tuple) else [result]

    return run


@contextlib.contextmanager
def plugin_rules(wanted, rules):
    class Plugin:
        @hookimpl
        def modelpress_lowering_rules(self, target):
            return rules if target == wanted else None

    name = registry().manager.register(Plugin())
    try:
        yield
    finally:
        registry().manager.unregister(name=name)


class _Served(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.build = ServedBuild(folder, 1)

    def call(self, method, *arguments):
        return getattr(self.build, method)(*arguments)

    def __exit__(self, *_):
        pass


def findings(built, case):
    """What `validate` finds, with the build in this process: a worker takes seconds to start."""
    context = Context(built.folder.parent, model_of(case.module(), case.inputs, case.dims))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Build, "start", lambda self, threads=None: _Served(self.folder))
        return run_stage("validate", [built], context).builds[built.id]


def replace_in(path, layer, old, new):
    """Change the text of one line of a param file."""
    lines = path.read_text().splitlines(keepends=True)
    (number,) = [n for n, line in enumerate(lines) if line.split()[1:2] == [layer]]
    assert old in lines[number]
    lines[number] = lines[number].replace(old, new)
    path.write_text("".join(lines))
