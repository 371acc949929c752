"""Against transformers' feature extractor, logits processor and `generate`."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from modelpress.api import InputError, SourceRunner, task_of
from modelpress_plugins.tasks.speech import WhisperSettings
from modelpress_plugins.tasks.speech.log_mel import log_mel
from modelpress_plugins.tasks.speech.timestamps import apply_timestamp_rules
from tests.plugins.tasks.speech import tiny

TASK = "automatic-speech-recognition"


def transcriber(folder, **options):
    model = tiny.opened(folder, task={"uses": TASK, **options})
    task, runner = task_of(model), SourceRunner(model)
    return lambda samples: task.generate(runner, task.read(samples))["text"]


@pytest.mark.parametrize("bands", [80, 128])
@pytest.mark.parametrize("samples", [tiny.sound(3.217), np.zeros(800, np.float32)], ids=len)
def test_the_features_are_those_of_transformers(bands, samples):
    extract = transformers.WhisperFeatureExtractor(bands)
    for padding, length in [("longest", len(samples)), ("max_length", extract.n_samples)]:
        (wanted,) = extract(samples, padding=padding, sampling_rate=tiny.RATE).input_features
        found = log_mel(np.pad(samples, (0, length - len(samples))), tiny.RATE, bands, 400, 160)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_the_timestamp_rules_are_those_of_transformers():
    settings = WhisperSettings(start=6, end=5, no_timestamps=7, latest_first_timestamp=2)
    config = SimpleNamespace(
        no_timestamps_token_id=7, eos_token_id=5, max_initial_timestamp_index=2
    )
    theirs, rng = transformers.WhisperTimeStampLogitsProcessor(config, 1), np.random.default_rng(0)
    for _ in range(40):
        written = []
        for scores in rng.normal(scale=3, size=(10, 30)).astype(np.float32):
            scores[8:] -= np.arange(22)
            wanted = theirs(torch.tensor([[6, *written]]), torch.tensor(scores[None]))[0]
            apply_timestamp_rules(scores, written, settings)
            assert np.array_equal(scores, wanted)
            written.append(int(scores.argmax()))


@pytest.mark.parametrize("options", [{}, {"language": "German", "task": "translate"}], ids=str)
def test_short_and_long_clips_give_the_text_of_transformers(whisper, options):
    ours, theirs = transcriber(whisper, **options), tiny.Reference(whisper)
    clips = [tiny.sound(seconds, seed) for seed, seconds in enumerate([0.01, 0.6, 1, 1.5, 3.3])]
    texts = list(map(ours, clips))
    assert texts == [theirs(clip, **options) for clip in clips]
    assert len(set(texts)) == len(clips)


def test_an_english_only_model_has_a_shorter_prompt(tmp_path):
    folder = tiny.save_whisper(tmp_path, multilingual=False)
    ours, theirs = transcriber(folder, language="en"), tiny.Reference(folder)
    for clip in (tiny.sound(0.7), tiny.sound(2.5)):
        assert ours(clip) == theirs(clip) != ""
    for options in ({"language": "fr"}, {"task": "translate"}):
        with pytest.raises(InputError, match="only transcribes English"):
            transcriber(folder, **options)


@pytest.mark.parametrize(
    "saved",
    [{"language": "french", "task": "translate"}, {"forced_decoder_ids": [[1, 95], [2, 96]]}],
    ids=["by name", "as tokens"],
)
def test_a_fine_tuned_model_keeps_its_language_and_task(tmp_path, saved):
    folder = tiny.save_whisper(tmp_path, **saved)
    options = task_of(tiny.opened(folder)).options
    assert (options.language, options.task) == ("french", "translate")
    assert transcriber(folder)(tiny.sound(0.8)) == tiny.Reference(folder)(tiny.sound(0.8))


def test_an_unknown_language_is_refused_before_any_work(whisper):
    with pytest.raises(InputError, match=r"no language 'germen'.*'german'"):
        transcriber(whisper, language="germen")


def test_a_model_without_its_processor_is_refused(whisper, tmp_path):
    for pattern, message in [("prepro*", "preprocessor_config"), ("token*", "no tokenizer")]:
        folder = tmp_path / pattern[:4]
        shutil.copytree(whisper, folder, ignore=shutil.ignore_patterns(pattern))
        with pytest.raises(InputError, match=message):
            tiny.opened(folder)


def test_a_recipe_with_inputs_and_no_task_gets_the_plain_module(whisper):
    tokens = {"name": "decoder_input_ids", "shape": [1, 4]}
    model = tiny.opened(whisper, inputs=[{"shape": [1, 80, 100]}, tokens])
    assert model.task is None and len(model.run(model.random_inputs())) == 2
