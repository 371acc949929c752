import pytest
import torch
import transformers
from torch import nn

from modelpress.api import InputError, ModelOptions
from modelpress.testing import model_of
from modelpress_plugins.sources.models.missing_weights import reach_an_output
from tests.plugins.tasks import tiny_text


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.side, self.gate, self.rare = (nn.Linear(4, 4) for _ in range(4))
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("order", torch.tensor([3, 2, 1, 0]))

    def forward(self, x):
        y = self.norm(self.body(x))[:, self.order] * (self.gate(x).sum() > 0)
        return {"main": self.rare(y) if x.max() > 100 else y, "side": self.side(x)}


@pytest.mark.parametrize(
    ("name", "outputs", "reaches"),
    [
        ("body.bias", None, True),
        ("norm.running_var", None, True),
        ("order", None, True),
        ("gate.bias", None, True),
        ("side.weight", None, True),
        ("side.weight", ["main"], False),
        ("norm.num_batches_tracked", None, False),
        ("rare.weight", None, False),
    ],
)
def test_a_weight_matters_if_a_kept_output_depends_on_it(name, outputs, reaches):
    torch.manual_seed(0)
    model = model_of(Net().eval(), [["batch", 4]])
    assert reach_an_output([name], model, ModelOptions(outputs=outputs)) == reaches


def test_a_branch_that_was_not_tried_cannot_give_random_numbers():
    model = model_of(Net().eval(), [[1, 4]])
    assert not reach_an_output(["rare.weight"], model, ModelOptions())
    assert model.module(torch.full((1, 4), 200.0))["main"].isnan().all()


def test_a_checkpoint_without_a_pooler_serves_for_its_other_output(load, tmp_path):
    tiny_text.save_bert(tmp_path / "bert", "BertForMaskedLM")
    options = {"name": "bert", "architecture": "BertModel"}
    with pytest.raises(InputError, match=r"pooler\.dense\.bias.*would be random"):
        load("transformers", **options)
    model = load("transformers", outputs=["last_hidden_state"], **options)
    inputs = model.random_inputs()
    named = {spec.name: torch.tensor(x) for spec, x in zip(model.inputs, inputs, strict=True)}
    wanted = transformers.BertForMaskedLM.from_pretrained(tmp_path / "bert").bert(**named)[0]
    assert torch.equal(torch.tensor(model.run(inputs)[0]), wanted)
