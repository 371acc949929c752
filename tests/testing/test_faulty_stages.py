"""Each check catches the fault that it is for, and passes the same stage without it."""

import pytest
import torch
from torch import nn

from modelpress import InputError
from modelpress.testing import assert_stage_conforms, model_of

HOOKS = "from tests.testing.faults import modelpress_runtimes, modelpress_stages"

HEAVY = """
import torch
from modelpress.api import Stage, hookimpl

@hookimpl
def modelpress_stages():
    return [Stage(name="heavy", takes="graph", gives="graph", run="heavy:run")]
"""

FAULTS = {
    "pass": {
        "writes to an array": "writes to an array of its input graph",
        "changes the source": "changes the source model",
        "changes its options": "changes its options",
        "returns nothing": "must return a Graph",
        "drops a node": "which nothing makes",
        "mistypes a value": r"not valid: .* turns out to be float32\[3, 3\]",
        "misnames an argument": "softmax .* is invalid: it has no argument 'x'",
        "fixes the batch": "not valid: reshape .* failed",
        "retypes an input": "inputs, or their captured sizes, are not the source's",
        "renames an output": "renames the graph's inputs or outputs",
        "forgets the layers": "no node knows its layer",
        "is random": "not repeatable: .* graph/weights.safetensors",
        "keeps a numpy number": "cannot store: .*int64",
        "keeps an object": "cannot store: .*Node",
        "is wrong": "max_error 0.02, above 0.001. If that is meant, set `graph.lossy`",
        "is lossy": "max_error 0.02, above 0.01",
        "gives nan": "max_error nan",
    },
    "target": {
        "stores its path": "build.json holds a path of this run",
        "is stamped": "not repeatable: .* build/stamp",
        "has no runtime": "there is no runtime 'absent'",
        "keeps files elsewhere": "does not run in a process of its own: .*weight.npy",
        "crashes": "does not run in a process of its own: .*exit code 3",
        "is wrong": "fails validation: .*max_error 0.02",
        "widens": "fails validation: .*float64",
        "blames rounding": "does not match the source: max_error is 0.02, above 0.01",
        "leaves a log": "writes to the build's folder",
        "writes to its input": "writes to its inputs",
        "reuses its output": "next call overwrites",
        "remembers": "runtime is not repeatable",
        "probes wrongly": "probe gives 'nothing'",
        "profiles wrongly": "profile must give milliseconds",
    },
    "meter": {
        "changes a build": "changes the files of 'target'",
        "hides a metric": "it measures other",
        "cries wolf": "finds fault with 'target', a sound build",
        "is random": "not repeatable: .* its findings",
        "misnames a build": "it reports on other",
        "is silent": "reports nothing",
    },
}


@pytest.fixture
def check(project, monkeypatch):
    monkeypatch.setenv("FAULTY_FOLDER", "")
    project.add_plugin("faulty", HOOKS)
    layer = nn.Linear(4, 3, bias=False)
    layer.weight.data = torch.linspace(-1, 2, 12).reshape(3, 4)

    def run(stage, tolerance=0.01, **options):
        model = model_of(nn.Sequential(layer).eval(), [["batch", 4]])
        after = ["torchscript", "target"] if stage == "meter" else None
        assert_stage_conforms(stage, options, model=model, after=after, tolerance=tolerance)

    return run


@pytest.mark.parametrize("stage", FAULTS)
def test_without_a_fault_it_conforms(check, stage):
    check(stage)


@pytest.mark.parametrize(("stage", "fault"), [(s, fault) for s in FAULTS for fault in FAULTS[s]])
def test_a_fault_is_named(check, stage, fault):
    with pytest.raises(AssertionError, match=FAULTS[stage][fault]):
        check(stage, fault=fault)


def test_a_loss_that_is_declared_may_be_as_large_as_the_tolerance(check):
    check("pass", fault="is lossy", tolerance=0.03)


def test_a_quantized_graph_is_judged_as_rounded():
    with pytest.raises(AssertionError, match="quantized, the graph does not match the source"):
        assert_stage_conforms("quantize", model="mlp", tolerance=1e-4)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("Lenient", "lets unknown keys pass"),
        ("Clashing", "'cache' is one of the host's keys"),
        ("Undocumented", "'level' has no docstring"),
        ("Unspellable", "has no JSON Schema"),
    ],
)
def test_faulty_options_are_named(check, stage, message):
    with pytest.raises(AssertionError, match=message):
        check(stage)


def test_options_are_checked_as_a_recipe_checks_them(check):
    with pytest.raises(InputError, match=r"no option 'falut'\. Did you mean 'fault'"):
        check("pass", falut="")


def test_a_declaration_that_loads_torch_is_caught(project):
    project.add_plugin("heavy", HEAVY)
    with pytest.raises(AssertionError, match="importing heavy loads torch"):
        assert_stage_conforms("heavy")


def test_a_size_that_the_source_refuses_is_not_held_against_a_stage():
    even_only = nn.Sequential(nn.PixelUnshuffle(2)).eval()
    assert_stage_conforms("simplify", model=model_of(even_only, [[1, 1, "height", 4]]))
