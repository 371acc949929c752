import functools
import itertools

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import Context, GridSpec, StageError, execute, kl_divergence, simulated
from modelpress.testing import build, run_stage, split_of
from modelpress_plugins.compression.quantize.low_bit import inputs, sensitivity, sequential
from modelpress_plugins.compression.quantize.low_bit.allocation import Choice, best_within
from modelpress_plugins.compression.quantize.low_bit.grids import round_rows, round_to_nearest
from tests.plugins.compression.quantize.networks import quantized_on, spread_error
from tests.plugins.tasks.generation.tiny import VOCABULARY, Subject

INT4 = {"scheme": "weights", "bits": 4}


@pytest.fixture(scope="module")
def subject_of(tmp_path_factory):
    return functools.cache(lambda family: Subject.of(tmp_path_factory.mktemp(family), family))


@pytest.fixture
def llama(subject_of):
    return subject_of("llama")


def texts(subject, count, seed=0):
    """Some tokens are far more frequent than others, as in a language."""
    rng = np.random.default_rng(seed)
    tokens = [rng.zipf(1.3, (count, 64)) % VOCABULARY for _ in subject.model.inputs]
    names = [spec.name for spec in subject.model.inputs]
    return [np.ones_like(x) if "mask" in name else x for name, x in zip(names, tokens, strict=True)]


def context_of(subject, count=8):
    return Context(None, subject.model, splits={"calibration": split_of(*texts(subject, count))})


def quantize(subject, **options):
    context = context_of(subject)
    return run_stage("quantize", subject.graph, context, **options), context.facts


def kl(subject, graph):
    """From transformers' own model, on other texts."""
    given = texts(subject, 16, seed=1)
    (source,), (logits,) = subject.model.run(given), execute(simulated(graph, True), given)
    return kl_divergence(*(x.reshape(-1, VOCABULARY) for x in (source, logits))).mean()


def grids(graph):
    layers = [node for node in graph.nodes if node.op in ("linear", "embedding")]
    return {node.layer: node["weight"].quantized for node in layers}


@pytest.mark.parametrize("family", ["llama", "gpt2", "t5"])
def test_compensated_asymmetric_groups_beat_the_nearest_symmetric_integers(family, subject_of):
    subject = subject_of(family)
    graph, _ = quantize(subject, **INT4)
    plain, _ = quantize(subject, **INT4, rounding="nearest", zero_points=False)
    assert kl(subject, graph) < 0.7 * kl(subject, plain)
    assert all(weight.zero_point is None for weight in grids(plain).values())
    narrow = [weight for weight in grids(graph).values() if weight.bits == 4]
    assert narrow and all(weight.zero_point is not None for weight in narrow)
    assert all((weight.scale.astype(np.float16) == weight.scale).all() for weight in narrow)
    assert all(weight.integers.min() >= -8 and weight.integers.max() <= 7 for weight in narrow)


def test_more_room_gives_less_loss_and_the_file_holds_what_was_counted(llama):
    losses = []
    for max_mb in (0.047, 0.06, 0.075):
        graph, facts = quantize(llama, **INT4, max_mb=max_mb)
        assert 0.95 * max_mb < facts["weights_mb"] <= max_mb
        losses.append(kl(llama, graph))
        forms = {name: (w.bits, w.scale.shape[1:]) for name, w in grids(graph).items()}
        assert len({forms[f"model.layers.0.self_attn.{x}_proj"] for x in "qkv"}) == 1
    assert losses == sorted(losses, reverse=True)
    assert {weight.bits for weight in grids(graph).values()} == {4, 8}
    import onnx

    stored = onnx.load(next(llama.build("onnx", graph=graph).folder.glob("*.onnx"))).graph
    size = sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in stored.initializer)
    assert size / 1e6 == pytest.approx(facts["weights_mb"], abs=0.002)


@pytest.mark.parametrize(("options", "bits"), [(INT4, 8), ({**INT4, "max_mb": 0.047}, 4)])
def test_a_tied_table_is_one_weight_with_few_bits_only_under_a_budget(options, bits, llama):
    found = grids(quantize(llama, **options)[0])
    assert found["lm_head"] is found["model.embed_tokens"]
    assert (found["lm_head"].bits, found["lm_head"].storage_only) == (bits, False)


def test_a_budget_on_kl_takes_8_bits_before_any_float(llama):
    everywhere = quantize(llama, **INT4, max_kl=10)[1]["tuning_kl"]
    graph, facts = quantize(llama, **INT4, max_kl=everywhere / 3)
    assert facts["tuning_kl"] <= everywhere / 3 and kl(llama, graph) < everywhere / 2
    assert {weight.bits for weight in grids(graph).values()} == {4, 8}


@pytest.mark.parametrize("scheme", ["weights", "dynamic"])
def test_the_budget_of_8_bits_sees_the_kl_that_the_simulation_has(scheme, llama):
    context = context_of(llama)
    context.splits = {**context.splits, "tuning": split_of(*texts(llama, 16, seed=1))}
    graph = run_stage("quantize", llama.graph, context, scheme=scheme, max_kl=1)
    assert context.facts["tuning_kl"] == pytest.approx(kl(llama, graph), rel=0.03)
    assert {weight.bits for weight in grids(graph).values()} == {8}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({**INT4, "max_mb": 0.01}, modelpress.InputError, r"take at least 0.04\d+ MB"),
        ({**INT4, "max_mb": 0.05, "max_kl": 1e-4}, StageError, "Raise max_mb or the budget"),
        ({"scheme": "weights", "max_mb": 1}, ValueError, "`bits: 4`"),
        ({"zero_points": True}, ValueError, "Add `scheme: weights`"),
    ],
)
def test_what_cannot_be_done_is_refused(options, error, message, llama):
    with pytest.raises(error, match=message):
        quantize(llama, **options)


def test_gradients_predict_the_kl_of_a_layer_whatever_the_segments(llama, monkeypatch):
    graph, context = llama.graph.copy(), context_of(llama)
    weights = {node.layer: node["weight"] for node in graph.nodes if node.op == "linear"}
    split, spec = split_of(*texts(llama, 16, seed=1)), GridSpec(bits=6, group_size=32)
    whole = sensitivity.sensitivities(graph, weights.values(), split, context)
    monkeypatch.setattr(sensitivity, "LAYERS_PER_SEGMENT", 2)
    cut = sensitivity.sensitivities(graph, weights.values(), split, context)
    for weight in weights.values():
        torch.testing.assert_close(cut[weight].columns, whole[weight].columns, rtol=1e-3, atol=0)
    for name in ("model.layers.0.mlp.down_proj", "model.layers.1.mlp.up_proj", "lm_head"):
        weight = weights[name]
        predicted = whole[weight].loss(weight.data, spec, compensated=False) / (16 * 64)
        weight.quantized = round_to_nearest(weight.data, spec)
        assert 0.5 < kl(llama, graph) / predicted < 2
        weight.quantized = None


def test_wide_layers_and_too_many_samples_are_rounded_within_the_limits(llama, monkeypatch):
    plain, _ = quantize(llama, **INT4, rounding="nearest")
    monkeypatch.setattr(inputs, "WIDEST_COVARIANCE", 64)
    monkeypatch.setattr(sequential, "MOST_LIVE_BYTES", 350_000)
    graph, facts = quantize(llama, **INT4)
    assert facts["batches_in_memory"] in [f"{count} of 8" for count in range(2, 8)]
    assert kl(llama, graph) < kl(llama, plain)


class Uneven(nn.Module):
    """Of two like branches, one is a hundred times as loud."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(2, 4, 1)
        self.quiet, self.loud, self.odd = nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 5)
        self.head = nn.Linear(5, 3)

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.odd(self.quiet(x.sin()) / 100 + self.loud(x.cos())))


@pytest.mark.parametrize("target", ["onnx", "openvino", "mkldnn"])
def test_any_model_spends_max_mb_where_it_matters_and_can_be_built(target, tmp_path):
    torch.manual_seed(0)
    model, x = Uneven(), np.random.default_rng(0).normal(size=(40, 2, 64)).astype("f4")
    _, graph, _ = quantized_on(model, x, **INT4, max_mb=0.0078)
    bits = {
        node.layer: node["weight"].quantized.bits for node in graph.nodes if node.args.get("weight")
    }
    assert bits == {"stem": 8, "quiet": 4, "loud": 8, "odd": 8, "head": 8}
    assert spread_error(model, graph, x) < 0.03
    (actual,) = modelpress.load(build(target, graph, tmp_path).folder)(x)
    np.testing.assert_allclose(actual, execute(simulated(graph), [x])[0], atol=1e-4)


class Sink(nn.Module):
    """Every position's result is mostly the first one's, whose inputs are unlike the others'."""

    def __init__(self):
        super().__init__()
        self.value = nn.Linear(64, 64, bias=False)

    def forward(self, x):
        values = self.value(x)
        return values[:, :1] + values / 100


def test_the_position_that_all_others_read_is_rounded_for():
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), Sink()
    x = rng.normal(size=(32, 64, 16)) @ rng.normal(size=(16, 64))
    x[:, 0] = rng.normal(size=(32, 2)) @ rng.normal(size=(2, 64)) / 10
    x = x.astype("f4")
    _, graph, _ = quantized_on(model, x[:24], **INT4, max_mb=0.0025)
    _, unweighted, _ = quantized_on(model, x[:24], **INT4, zero_points=True)
    assert spread_error(model, graph, x[24:]) < spread_error(model, unweighted, x[24:]) / 2


def test_outputs_without_gradients_and_samples_with_nan():
    model = nn.Sequential(nn.Linear(64, 64))
    model.forward = lambda x: model[0](x).argmax(1)
    x = np.random.default_rng(0).normal(size=(50, 64)).astype("f4")
    source, graph, _ = quantized_on(model, x, **INT4, max_mb=0.003)
    assert (execute(simulated(graph), [x])[0] == execute(source, [x])[0]).mean() > 0.7
    x[-1] = np.nan
    with pytest.raises(modelpress.InputError, match="the layer '0' NaN"):
        quantized_on(model, x, **INT4, max_mb=0.003)


@pytest.mark.parametrize("size", [1e-9, 1, 1e7])
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_search_improves_on_grids_that_span_weights_of_any_size(size, symmetric):
    weight = (np.random.default_rng(0).standard_t(5, (64, 64)) * size).astype("f4")
    weight[0], weight[1] = 0, np.abs(weight[1])
    spec = GridSpec(bits=4, symmetric=symmetric, group_size=32)
    spanning = round_to_nearest(weight, spec)
    assert (np.abs(spanning.dequantize() - weight) <= 0.51 * spanning.steps()).all()
    searched = round_rows(weight, spec, size == 1, torch.ones(64))
    before, after = (np.linalg.norm(w.dequantize() - weight, axis=1) for w in (spanning, searched))
    assert (after <= before * 1.0001).all() and after.sum() < 0.98 * before.sum()


@pytest.mark.parametrize("room", [0, 7, 20, 1000])
def test_the_allocation_is_the_best_of_all(room):
    rng = np.random.default_rng(room)
    menus = [
        [Choice(GridSpec(), int(rng.integers(20)), rng.random()) for _ in range(3)]
        for _ in range(5)
    ]
    size = room + sum(min(choice.size for choice in menu) for menu in menus)
    fitting = [x for x in itertools.product(*menus) if sum(choice.size for choice in x) <= size]
    assert best_within(menus, size) == list(min(fitting, key=lambda x: sum(c.loss for c in x)))
