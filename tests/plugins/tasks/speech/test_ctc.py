"""Against transformers' pipeline."""

import numpy as np
import pytest
import torch
import transformers

from modelpress.api import Batch, InputError, Model, SourceRunner, TensorSpec, task_of
from modelpress.sources.opening import complete
from tests.plugins.tasks.speech import tiny

TASK = "automatic-speech-recognition"


def transcribe(model, samples):
    return task_of(model).generate(SourceRunner(model), samples)["text"]


@pytest.mark.parametrize("seconds", [0.3, 1.2, 1.21, 2.0, 4.567])
def test_short_and_long_clips_give_the_text_of_transformers(ctc, seconds):
    model, clip = tiny.opened(ctc, task={"uses": TASK, "chunk_length_s": 1.2}), tiny.sound(seconds)
    wanted = transformers.pipeline(TASK, str(ctc))(clip, chunk_length_s=1.2)["text"]
    assert transcribe(model, clip) == wanted != ""


def test_a_clip_shorter_than_a_frame_has_a_result(ctc):
    assert len(transcribe(tiny.opened(ctc), np.zeros(3))) <= 1


class Levels(torch.nn.Module):
    """Each frame of 100 samples spells the token that its level stands for."""

    def forward(self, waveform):
        levels = waveform.flatten(1).unfold(1, 100, 100).mean(2, keepdim=True)
        return -(10 * levels - torch.arange(4)).abs()


def own_model(shape, labels=("-", "\u2581", "a", "b"), **options):
    model = Model(Levels(), [TensorSpec(shape=shape)])
    model.labels, model.task = labels, {"uses": TASK, "chunk_length_s": 1.5, **options}
    return complete(model, {"samples": 400} if "samples" in shape else {})


@pytest.mark.parametrize("length", ["samples", 6000, 60_000])
def test_a_model_of_ones_own_hears_each_frame_once(length):
    clip = np.tile([0.2, 0.2, 0, 0.2, 0.3, 0.1, 0.3], 80).repeat(100)
    assert transcribe(own_model([1, length]), clip) == "aab " + "baab " * 79 + "b"


def test_the_padding_of_a_fixed_length_is_not_judged():
    model = own_model([1, 6000])
    inputs = task_of(model).prepare([np.full(1000, 0.2)])
    outputs = model.run(inputs)
    assert task_of(model).rows(Batch(inputs), outputs, outputs).output.shape == (10, 4)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ([1, 400], {"labels": None}, "scores 4 tokens, model.labels has 0"),
        ([1, 400], {"blank": 4}, "`blank` is 4"),
        ([1, 400], {"language": "fr"}, "no choice of `language`"),
        ([2, 400], {}, "one clip at a time"),
        ([1, 400, 4], {}, "whose one input is the waveform"),
    ],
)
def test_what_the_task_cannot_read_is_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        own_model(shape, **options)
