"""`predict`, `stream`, the data and whole runs of models that generate text."""

import json
import math

import numpy as np
import pytest
import torch
import transformers

import modelpress
from modelpress.api import InputError, task_of
from modelpress_plugins.tasks.generation import GenerationOptions
from modelpress_plugins.tasks.generation.pieces import spelled, until
from modelpress_plugins.tasks.generation.sampling import drawn
from tests import shipping
from tests.plugins.tasks.generation.tiny import CONTEXT, VOCABULARY, save, text, tokenizer
from tests.plugins.tasks.tiny_text import opened, samples_of, save_bert

CHAT = [{"role": "system", "content": "a cat"}, {"role": "user", "content": "déjà <b>"}]


@pytest.fixture
def build(llama):
    return llama.loaded("onnx")


def test_texts_and_chats_give_transformers_text(llama, build):
    expected = [llama.generated(prompt, 12) for prompt in ("the cat", CHAT)]
    assert build.predict(CHAT, max_new_tokens=12) == expected[1]
    assert build.predict(["the cat", CHAT], max_new_tokens=12) == expected
    pieces = list(build.stream("the cat", max_new_tokens=12))
    assert len(pieces) > 1 and "".join(pieces) == expected[0]


def test_stop_tokens_and_stop_texts_end_it(llama, build):
    ids = tokenizer()("the cat")["input_ids"]
    new = llama.module.generate(torch.tensor([ids]), max_new_tokens=8)[0, len(ids) :].tolist()
    before = tokenizer().decode(new[: new.index(new[-1])])
    assert build.predict("the cat", stop_tokens=[new[-1]]) == before
    whole = llama.generated("the cat", 30)
    assert build.predict("the cat", stop=whole[9:12]) == whole[: whole.index(whole[9:12])]


def test_a_stop_may_span_pieces():
    assert list(until(["END"], ["a E", "x E", "N", "D b"])) == ["a ", "Ex "]
    assert "".join(until(["END"], ["a E", "N"])) == "a EN"


def test_characters_come_whole(build):
    ids = tokenizer()("né 😀 ok")["input_ids"]
    pieces = list(spelled(build.task().tokenize, [], ids))
    assert "".join(pieces) == "né 😀 ok" and "😀" in pieces


def test_a_seed_repeats_the_draws(build):
    texts = [build.predict("a", max_new_tokens=9, temperature=2, seed=seed) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_draws_follow_transformers_distribution():
    logits, rng = np.array([0, 2, 1, -1, 1.5], np.float32), np.random.default_rng(0)
    scores = transformers.TopPLogitsWarper(0.8)(None, torch.tensor(logits)[None] / 0.7)
    options = GenerationOptions(temperature=0.7, top_p=0.8)
    shares = np.bincount([drawn(logits, options, rng) for _ in range(2000)], minlength=5) / 2000
    np.testing.assert_allclose(shares, scores.softmax(1)[0], atol=0.03)
    assert (shares == 0).tolist() == scores[0].isinf().tolist()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda b: b.predict(text(400)), f"context has room for {CONTEXT - 1}"),
        (lambda b: b.stream(text(400)), "context has room"),
        (lambda b: b.predict(""), "prompt is empty"),
        (lambda b: b.predict(7), "takes a text"),
        (lambda b: b.predict([{"role": "user"}]), "`content`"),
        (lambda b: b.predict([{"role": "tool", "content": ""}]), "no tools"),
        (lambda b: b.predict(CHAT, chat_template="{{ messages.pop() }}"), "unsafe"),
        (lambda b: b.predict(CHAT, chat_template=None), "no chat template"),
        (lambda b: b.predict("a", top_p=0), "top_p"),
        (lambda b: b.predict("a", max_tokens=3), "max_new_tokens"),
        (lambda b: b.logits([VOCABULARY]), "no token 288"),
        (lambda b: b.logits([]), "one or more token ids"),
        (lambda b: b.logits([3] * (CONTEXT + 1)), "context holds"),
        (lambda b: b.decoder()([-1]), "no token -1"),
    ],
)
def test_bad_input_is_named(build, use, message):
    with pytest.raises(InputError, match=message):
        use(build)


def test_a_wheel_chats_without_modelpress(llama, build, project):
    done = project.deploy(
        "package", str(build.folder), "--name", "tiny_chat", "--out", "dist", "--force"
    )
    assert done.returncode == 0, done.stderr
    (wheel,) = (project.folder / "dist").iterdir()
    assert not {"torch", "transformers", "onnx"} & set(shipping.requirements_of(wheel))
    site = shipping.environment(project.folder / "env", wheel)
    call = f"''.join(tiny_chat.load().stream({CHAT!r}, max_new_tokens=9))"
    assert shipping.evaluate(site, call, "import tiny_chat") == llama.generated(CHAT, 9)


def test_which_models_get_the_task(tmp_path):
    save(tmp_path / "bart", "bart")
    assert opened(tmp_path / "bart").task is None
    assert task_of(opened(tmp_path / "bart", task="text-generation")).decoding
    assert opened(save_bert(tmp_path / "encoder", "BertLMHeadModel")).task is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_running_text_is_cut_into_whole_samples(llama, tmp_path, encoding, newline):
    (tmp_path / "a.TXT").write_text(text(700), encoding=encoding, newline=newline)
    samples = samples_of(llama.model, tmp_path)
    rows = [samples.batch([index]).inputs[0][0].tolist() for index in range(len(samples))]
    assert "".join(samples.raw) == text(700)
    assert all(CONTEXT - 3 <= len(row) <= CONTEXT for row in rows[:-1]) and len(rows) > 2
    assert len(samples_of(llama.model, tmp_path / "a.TXT", limit=2)) == 2


def test_a_file_without_text_is_refused(llama, tmp_path):
    (tmp_path / "empty.txt").write_text("\n \n")
    with pytest.raises(InputError, match=r"empty\.txt holds no text"):
        samples_of(llama.model, tmp_path / "empty.txt")


def perplexity(losses_and_counts):
    losses, counts = np.array(losses_and_counts).T
    return math.exp(np.average(losses, weights=counts))


def test_a_run_measures_perplexity_and_speed_and_shows_texts(llama, project):
    texts = [text(40, seed) for seed in range(4)]
    project.write("test.jsonl", "\n".join(json.dumps({"text": each}) for each in texts))
    project.write("prose.txt", text(900, 9))
    project.write_recipe(
        [
            *("torchscript", "simplify", {"uses": "onnx", "id": "fp32"}),
            {"uses": "quantize", "scheme": "weights", "bits": 4},
            {"uses": "onnx", "id": "int4"},
            *("evaluate", {"uses": "benchmark", "rounds": 1, "threads": 1, "layers": False}),
        ],
        model={"uses": "transformers", "name": str(llama.folder)},
        data={
            "uses": "text",
            "path": "test.jsonl",
            "calibration": {"uses": "text", "path": "prose.txt"},
        },
        gates=[{"metric": "tokens_per_s", "min": 0}],
    )
    manifest = project.run()
    assert manifest["status"] == "passed"
    rows = [torch.tensor([tokenizer()(each.strip())["input_ids"]]) for each in texts]
    truth = perplexity([(llama.module(x, labels=x).loss.item(), x.numel() - 1) for x in rows])
    exact, rounded = (manifest["builds"][id]["metrics"] for id in ("fp32", "int4"))
    assert exact["perplexity"] == pytest.approx(truth, rel=1e-4)
    assert rounded["perplexity_drop"] == pytest.approx(
        rounded["perplexity"] - truth, abs=0.01 * truth
    )
    assert exact["agreement"] == 100 and exact["kl"] < 1e-6 < rounded["kl"]
    assert exact["first_token_ms"] > 0
    examples = json.loads((project.artifacts / "tiny/latest/examples.json").read_text())
    assert list(examples["builds"]) == ["int4"]
    key, example = next(iter(examples["builds"]["int4"].items()))
    assert example["source"]["text"] == llama.generated(examples["samples"][key]["texts"][0], 32)


def test_an_encoder_decoder_is_scored_on_its_targets(subject_of, project):
    t5, pairs = subject_of("t5"), [(text(9, n).strip(), text(4, n + 9).strip()) for n in range(3)]
    project.write("pairs.jsonl", "\n".join(json.dumps({"text": a, "target": b}) for a, b in pairs))
    project.write_recipe(
        ["torchscript", "simplify", "onnx", "validate", "evaluate"],
        model={"uses": "transformers", "name": str(t5.folder)},
        data={"uses": "text", "path": "pairs.jsonl"},
    )
    rows = [[torch.tensor([tokenizer()(side)["input_ids"]]) for side in pair] for pair in pairs]
    truth = perplexity([(t5.module(x, labels=y).loss.item(), y.numel()) for x, y in rows])
    manifest = project.run()
    assert manifest["status"] == "passed"
    assert manifest["builds"]["onnx"]["metrics"]["perplexity"] == pytest.approx(truth, rel=1e-3)
    unlabelled = project.run("data.labelled=false")["builds"]["onnx"]["metrics"]
    assert unlabelled["agreement"] == 100 and "perplexity" not in unlabelled


def test_other_builds_do_not_stream(tmp_path):
    build = modelpress.load(shipping.build_of(shipping.image_model(), "onnx", tmp_path))
    with pytest.raises(InputError, match="Use `predict`"):
        build.stream(shipping.photo(0))
    with pytest.raises(InputError, match="does not generate"):
        build.logits([1])
