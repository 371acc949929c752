"""What a trace records, and what the user is told that it froze."""

import inspect
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

from modelpress.api import Context, ModuleCall, StageError, execute, save_graph
from modelpress.testing import import_graph, model_of, run_stage
from tests.aten.importing import DYNAMIC, IMAGES, checked, imported
from tests.zoo import CASES, max_error
from tests.zoo.bug_reports import REPORTED


def warnings_of(source, *inputs):
    context = Context(Path())
    imported(source, *inputs, context=context)
    return context.warnings


class Gate(nn.Module):
    def forward(self, x):
        if x.mean() > 0:
            return x
        return -x


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.Sequential(nn.ReLU(), Gate())

    def forward(self, x):
        return self.stages(x)


def test_a_frozen_branch_is_named_by_layer_file_and_line():
    (warning,) = warnings_of(Gated)
    assert "layer 'stages.1'" in warning
    assert f"{__file__}:{inspect.getsourcelines(Gate.forward)[1] + 1}" in warning
    assert "mode: script" in warning


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.max().item(),
        lambda x: x * float(x.std()),
        lambda x: x * len(x[x > 0]),
        lambda x: x if (x > 9).nonzero().numel() else -x,
        lambda x: x if torch.equal(x, x.abs()) else -x,
        lambda x: torch.from_numpy(x.numpy() * 2),
        lambda x: x * x[0, 0, 0].tolist()[0],
    ],
)
def test_every_way_of_reading_data_warns(function):
    assert len(warnings_of(function)) == 1


class Settled(nn.Module):
    """Python looks only at shapes and weights, or asserts."""

    def __init__(self):
        super().__init__()
        self.register_buffer("enabled", torch.tensor(True))

    def forward(self, x):
        assert not x.isnan().any()
        torch._check(x.size(1) == 3)
        if self.enabled and x.shape[1] == 3 and x.shape[2] > 0:
            x = sum(x[:, channel] for channel in range(x.size(1)))
        return x


@pytest.mark.parametrize("shape", [IMAGES, DYNAMIC])
def test_shapes_weights_and_assertions_raise_no_alarm(shape):
    with warnings.catch_warnings(action="error"):
        checked(Settled, shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: x * int(x.shape[2]),
        lambda x: sum(x[:, :, row] for row in range(x.size(2))),
        lambda x: x if x.shape[0] <= 3 else -x,
        lambda x: x if x.shape[0] > 1 else -x,
    ],
)
def test_a_frozen_dynamic_size_is_an_error_that_names_the_line(function):
    with pytest.raises(StageError, match=r"(?s)froze a dynamic size.*test_tracing\.py:\d+"):
        imported(function, DYNAMIC)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(10, 10))
        self.tied = nn.Linear(10, 10, bias=False)
        self.tied.weight = self.block[0].weight

    def forward(self, x):
        return self.tied(self.block(self.block(x)))


@pytest.mark.parametrize("how", ["trace", "script", "export"])
def test_nodes_keep_their_module_calls_and_weights_their_names(how):
    graph = checked(Twice, how=how)
    container, linear = "torch.nn.modules.container.Sequential", "torch.nn.modules.linear.Linear"
    assert [node.scope for node in graph.nodes] == [
        (ModuleCall("block", container, 0), ModuleCall("block.0", linear, 0)),
        (ModuleCall("block", container, 1), ModuleCall("block.0", linear, 1)),
        (ModuleCall("tied", linear, 0),),
    ]
    assert [value.parameter for value in graph.constants()] == ["block.0.weight", "block.0.bias"]


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x, beta):
        return x * (beta * x).sigmoid()


def test_an_autograd_function_is_traced_through():
    checked(lambda x: Swish.apply(x, 2.0) + 1)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 3, 2, bidirectional=True), nn.GRU(6, 2)

    def forward(self, x):
        lengths = (x[:, 1:, 0] > 0).sum(1) + 1
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        steps, last = self.gru(self.lstm(packed)[0])
        return rnn.pad_packed_sequence(steps, padding_value=2.0), last


def test_packed_sequences_follow_the_lengths_in_the_data():
    checked(Packed, ["batch", "height", 4])


def test_constants_may_be_read_and_returned():
    scale, anchors = torch.tensor(2.0), torch.ones(3)
    checked(lambda x: (x * scale.item(), anchors, 7, x.new_tensor([x.size(2), 1]).mul_(2)), DYNAMIC)


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8))

    def forward(self, x, mask):
        return self.encoder(x, src_key_padding_mask=mask == 0)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("importer", ["torchscript", "torch-export"])
def test_an_encoder_gives_what_inference_gives_at_padded_positions(importer):
    model = model_of(Padded().eval(), [[2, 4, 8], {"shape": [2, 4], "dtype": "int64"}])
    graph = import_graph(model, importer)
    for mask in ([[1, 1, 0, 0], [1, 1, 1, 0]], [[1, 0, 1, 0], [1, 1, 1, 0]]):
        inputs = [model.random_inputs(1)[0], np.array(mask)]
        assert max_error(execute(graph, inputs)[0], model.run(inputs)[0]) < 1e-5


def test_a_transformers_model_keeps_its_dynamic_sizes():
    transformers = pytest.importorskip("transformers")
    config = transformers.DistilBertConfig(vocab_size=9, dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    module = transformers.DistilBertForSequenceClassification(config).eval()
    tokens = {"shape": ["batch", "length"], "dtype": "int64"}
    model, context = model_of(module, [tokens, tokens]), Context(Path())
    graph = run_stage("torchscript", model, context)
    assert (context.warnings, graph.output_names) == ([], ["logits"])
    for dims in ({"batch": 1, "length": 5}, {"batch": 3, "length": 40}):
        inputs = model.random_inputs(1, dims)
        assert max_error(execute(graph, inputs)[0], model.run(inputs)[0]) < 1e-5


def test_importing_twice_gives_the_same_bytes(tmp_path):
    for name in ("first", "second"):
        save_graph(import_graph(CASES["dynamic_text"].model()), tmp_path / name)
    first, second = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        for name in ("first", "second")
    )
    assert first and first == second


def test_a_scripted_child_is_traced_with_its_parent():
    with warnings.catch_warnings(action="ignore"):
        mixed = nn.Sequential(torch.jit.script(nn.Linear(4, 4)), nn.ReLU())
    model = model_of(mixed.eval(), [[2, 4]])
    inputs = model.random_inputs(1)
    assert max_error(execute(import_graph(model), inputs)[0], model.run(inputs)[0]) < 1e-5


def test_a_ready_trace_of_an_autograd_function_with_two_results_is_refused():
    """Its record of the function has them in the order in which they were computed."""
    case = REPORTED["autograd_function"]
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(case.module(), torch.zeros(1, 3, 8, 8), check_trace=False)
    with pytest.raises(StageError, match=r"function 'Gate'.*Give the model as a Python module"):
        import_graph(model_of(traced, case.inputs))
