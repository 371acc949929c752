import inspect

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.testing import build
from tests.plugins.targets.pnnx.builds import case_of, operators_in, plugin_rules, script_of
from tests.zoo import CASES, assert_matches

TOKENS = [1, 5, 8]


def written(case, folder, **options):
    """The operators by name, once the files and the script have proved right."""
    folder = build("pnnx", case.graph(), folder, **options).folder
    assert_matches(modelpress.load(folder), case, 1e-5)
    assert_matches(script_of(folder), case, 1e-5)
    return {operator.name: operator for operator in operators_in(folder)}


class Outer(nn.Module):
    def __init__(self, inner, repeats=1):
        super().__init__()
        self.block, self.repeats = nn.ModuleDict({"inner": inner}), repeats

    def forward(self, x, *others):
        return self.block["inner"](*[x] * self.repeats, *others)


@pytest.mark.parametrize(
    ("make", "shape", "params"),
    [
        (lambda: nn.Conv2d(3, 4, 3, 1, (1, 2), padding_mode="reflect"), [1, 3, 6, 7],
         {"padding": [1, 2], "padding_mode": "reflect"}),
        (lambda: nn.Conv1d(3, 4, 4, padding="same"), [1, 3, 9], {"padding": "same"}),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2), [1, 4, 3, 3],
         {"in_channels": 4, "out_channels": 6, "output_padding": [1, 1]}),
        (lambda: nn.LayerNorm(8, 0.01), TOKENS, {"normalized_shape": [8], "eps": 0.01}),
        (lambda: nn.RMSNorm(8, 0.5), TOKENS, {"normalized_shape": [8], "eps": 0.5}),
        (lambda: nn.GroupNorm(2, 4), [1, 4, 5], {"num_groups": 2, "num_channels": 4}),
        (lambda: nn.InstanceNorm1d(5, affine=True), TOKENS, {"num_features": 5, "affine": True}),
        (lambda: nn.BatchNorm1d(5, affine=False), TOKENS, {"num_features": 5, "affine": False}),
        (lambda: nn.Hardtanh(-2, 0.5), TOKENS, {"min_val": -2, "max_val": 0.5}),
        (lambda: nn.Softmax(1), TOKENS, {"dim": 1}),
        (lambda: nn.Upsample(scale_factor=0.7), [1, 1, 10, 10], {"scale_factor": [0.7, 0.7]}),
        (lambda: nn.PixelShuffle(2), [1, 12, 3, 4], {"upscale_factor": 2}),
        (lambda: nn.PixelUnshuffle(3), [1, 2, 6, 6], {"downscale_factor": 3}),
        (lambda: nn.ChannelShuffle(3), [1, 6, 2, 2], {"groups": 3}),
        (lambda: nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True), TOKENS,
         {"num_layers": 2, "batch_first": True, "bidirectional": True, "hidden_size": 6}),
        (lambda: nn.GRU(8, 6, bias=False), [5, 2, 8], {"batch_first": False, "bias": False}),
    ],
)  # fmt: skip
def test_a_module_is_one_operator_under_its_path(make, shape, params, tmp_path):
    case = case_of(lambda: Outer(make()), shape)
    operators, module = written(case, tmp_path), case.module().block["inner"]
    operator = operators["block.inner"]
    assert operator.type == f"nn.{type(module).__name__}"
    assert operator.params.items() >= params.items()
    assert len([name for name in operators if not name.startswith("pnnx_")]) == 1
    state = {k: v for k, v in module.state_dict().items() if k != "num_batches_tracked"}
    assert operator.tensors.keys() == state.keys()
    assert all(np.array_equal(operator.tensors[key], state[key]) for key in state)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("shape", [[2, 5, 8], ["batch", "length", 8]])
def test_attention_is_regrouped_from_its_products(batch_first, shape, tmp_path):
    dims = {"batch": 2, "length": 5} if "batch" in shape else None
    attention = lambda: Outer(nn.MultiheadAttention(8, 4, batch_first=batch_first), 3)  # noqa: E731
    operator = written(case_of(attention, shape, dims=dims), tmp_path)["block.inner"]
    assert (operator.type, len(operator.inputs), len(operator.outputs)) == (
        "nn.MultiheadAttention", 1, 2,
    )  # fmt: skip
    assert (operator.params["num_heads"], operator.params["batch_first"]) == (4, batch_first)


@pytest.mark.parametrize(
    ("name", "path", "keys"),
    [
        ("cross_attention", "own", ["attn_mask"]),
        ("cross_attention", "cross", []),
        ("token_inputs", "attention", ["key_padding_mask"]),
    ],
)
def test_attention_keeps_its_masks_and_other_widths(name, path, keys, tmp_path):
    operator = written(CASES[name], tmp_path)[path]
    assert (operator.type, list(operator.keys.values())) == ("nn.MultiheadAttention", keys)


def test_a_module_that_does_more_than_its_class_says_stays_functions(tmp_path):
    def hooked():
        relu = nn.ReLU()
        relu.forward = lambda x: x.relu() + 0.001
        return Outer(relu)

    types = [operator.type for operator in written(case_of(hooked, TOKENS), tmp_path).values()]
    assert "F.relu" in types and "nn.ReLU" not in types


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.c, self.g = nn.Conv2d(3, 3, 1), nn.Parameter(torch.randn(3, 1, 1))

    def forward(self, x):
        y = self.c(x) * self.g + torch.tensor([1.0, 2.0, 3.0, 4.0])
        return y.relu(), y.mean(1, keepdim=True)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Gate(), Gate()])
        self.scale, self.act = nn.Parameter(torch.randn(3, 1, 1)), nn.Tanh()

    def forward(self, x):
        for block in self.blocks:
            features, level = block(x)
            x = self.act(features - level)
        return x * self.scale


GATED = case_of(Gated, [1, 3, 2, 4])


def test_operators_are_named_as_the_real_pnnx_names_them(tmp_path):
    types = {name: operator.type for name, operator in written(GATED, tmp_path).items()}
    assert types.items() >= {
        ("pnnx_input_0", "pnnx.Input"),
        ("blocks.1.c", "nn.Conv2d"),
        ("blocks.0", "pnnx.Attribute"),
        ("scale", "pnnx.Attribute"),
        ("act", "nn.Tanh"),
        ("pnnx_unique_0", "nn.Tanh"),
        ("pnnx_output_0", "pnnx.Output"),
    }


@pytest.mark.parametrize("name", ["Gate", f"{__name__}.Gate"])
def test_a_moduleop_is_one_operator_with_its_tensors_and_unpacked_outputs(name, tmp_path):
    operators = written(GATED, tmp_path, moduleop=name)
    gate = operators["blocks.1"]
    assert (gate.type, gate.params, len(gate.inputs)) == (name, {}, 1)
    assert [operand.shape for operand in gate.outputs] == [(1, 3, 2, 4), (1, 1, 2, 4)]
    assert sorted(gate.tensors) == ["c.bias", "c.weight", "g", "pnnx_00"]
    assert np.array_equal(gate.tensors["g"], GATED.module().blocks[1].g.detach())
    assert "nn.Conv2d" not in [operator.type for operator in operators.values()]


def test_a_class_of_torch_can_be_a_moduleop(tmp_path):
    conv = written(GATED, tmp_path, moduleop=["Conv2d"])["blocks.0.c"]
    assert (conv.type, sorted(conv.tensors)) == ("Conv2d", ["bias", "weight"])


def test_a_misspelt_moduleop_is_refused(tmp_path):
    with pytest.raises(modelpress.InputError, match=r"moduleop has 'Gaet'.*Did you mean 'Gate'"):
        build("pnnx", GATED.graph(), tmp_path, moduleop=["Gaet"])


class Swish(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


@pytest.mark.parametrize(
    ("guesses", "kept"),
    [(["nn.Mish", "nn.SiLU"], "nn.SiLU"), (["nn.Mish"], None), (["acme.Swish"], "acme.Swish")],
)
def test_a_plugin_adds_a_module_and_only_a_right_guess_is_kept(guesses, kept, tmp_path):
    with plugin_rules("pnnx", {"Swish": lambda call: map(call.candidate, guesses)}):
        operators = written(case_of(lambda: Outer(Swish()), TOKENS), tmp_path)
    assert getattr(operators.get("block.inner"), "type", None) == kept


def test_a_recipes_own_class_is_named_by_its_file(project):
    project.write(
        "blocks.py",
        f"import torch\nfrom torch import nn\n{inspect.getsource(Swish)}"
        "def make():\n    return nn.Sequential(Swish())\n",
    )
    model = {"uses": "python", "factory": "blocks.py:make", "inputs": [[1, 3, 8, 8]]}
    project.write_recipe(["torchscript", {"uses": "pnnx", "moduleop": "blocks.Swish"}], model=model)
    assert project.run()["status"] == "passed"
    assert operators_in(project.artifacts / "tiny/latest/pnnx")[1].type == "blocks.Swish"
