import numpy as np
import pytest
import timm
import torch
from PIL import Image

from modelpress.api import InputError, Model, ModelSource, task_of
from modelpress.host.registry import registry
from modelpress.sources.opening import open_model

transformers = pytest.importorskip("transformers")

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]


def opened(source, **options):
    return open_model(source, registry().find(ModelSource, source).options(**options))


def predicted(model, raw):
    task = task_of(model)
    return task.decode(model.run(task.prepare(raw)), raw)


def save_bert(folder, **settings):
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=8, initializer_range=1.0, **TINY, **settings)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)}).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_texts_get_what_the_transformers_pipeline_gives(tmp_path, problem):
    name = save_bert(tmp_path, id2label=dict(enumerate("abcd")), problem_type=problem)
    model = opened("transformers", name=name, task={"uses": "text-classification", "top_k": 3})
    texts = ["good film", "bad", "bad bad film"]
    expected = transformers.pipeline("text-classification", name, device="cpu")(texts, top_k=3)
    assert predicted(model, texts) == [
        [pytest.approx(entry, abs=1e-5) for entry in result] for result in expected
    ]


@pytest.mark.parametrize(
    ("settings", "task"),
    [
        ({"num_labels": 2}, "text-classification"),
        ({"num_labels": 1}, None),
        ({"num_labels": 3, "problem_type": "regression"}, None),
    ],
)
def test_only_a_head_with_classes_is_given_the_task(tmp_path, settings, task):
    model = opened("transformers", name=save_bert(tmp_path, **settings))
    assert (model.task and model.task.uses) == task


def test_a_photo_gets_timms_five_best_classes():
    model = opened("timm", name="test_resnet", pretrained=False)
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model.module))
    scores, classes = model.module(transform(photo)[None])[0].softmax(0).topk(5)
    (result,) = predicted(model, [photo])
    names = timm.data.ImageNetInfo().label_descriptions()
    assert model.task.uses == "image-classification"
    assert [entry["label"] for entry in result] == [names[index] for index in classes]
    assert [entry["score"] for entry in result] == pytest.approx(scores.tolist(), rel=1e-5)
    assert opened("timm", name="test_resnet", pretrained=False, num_classes=1).task is None


def test_probabilities_get_no_second_softmax_and_filler_no_result():
    results = task_of(None).decode([np.array([[0.25, 0.75], [0.25, 0.75]])], ["one sample"])
    assert results == [[{"label": "LABEL_1", "score": 0.75}, {"label": "LABEL_0", "score": 0.25}]]


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 3, 4, 4), "not a score per class"), ((1, 3), "has 2 names")]
)
def test_what_cannot_be_decoded_is_refused(shape, message):
    with pytest.raises(InputError, match=message):
        task_of(Model(None, labels=["a", "b"])).decode([np.zeros(shape)], ["one sample"])
