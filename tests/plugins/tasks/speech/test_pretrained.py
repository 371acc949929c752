"""Published models on LibriSpeech, against transformers."""

import numpy as np
import pytest
import transformers

import modelpress
from modelpress.api import read_audio
from tests import shipping
from tests.plugins.tasks.speech import tiny

pytestmark = pytest.mark.pretrained


@pytest.fixture
def clips(labelled_data):
    """Three short ones, and one of over a minute."""
    paths = sorted((labelled_data / "librispeech").glob("*.flac"))[::5]
    sounds = [read_audio(path, tiny.RATE).samples for path in paths]
    return [*sounds[1:4], np.concatenate(sounds)]


@pytest.mark.parametrize("name", ["openai/whisper-tiny", "openai/whisper-tiny.en"])
def test_whisper_in_float32_writes_what_transformers_does(name, clips, tmp_path):
    build = modelpress.load(shipping.build_of(tiny.opened(name), "onnx", tmp_path), 1)
    reference = tiny.Reference(name)
    assert [result["text"] for result in build.predict(clips)] == list(map(reference, clips))
    if not name.endswith(".en"):
        options = {"language": "german", "task": "translate"}
        assert build.predict(clips[0], **options)["text"] == reference(clips[0], **options)


def test_wav2vec2_in_float32_writes_what_transformers_does(clips, tmp_path):
    name, clips = "facebook/wav2vec2-base-960h", [clips[0], clips[-1][: 25 * tiny.RATE]]
    build = modelpress.load(shipping.build_of(tiny.opened(name), "onnx", tmp_path), 1)
    pipeline = transformers.pipeline("automatic-speech-recognition", name)
    assert build.predict(clips, chunk_length_s=12) == pipeline(clips, chunk_length_s=12)
