"""Whole runs, and what their builds then do for a user."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import modelpress
from modelpress.api import SourceRunner, task_of
from modelpress_plugins.tasks.speech import handler
from tests import shipping
from tests.fork_server import run_python
from tests.plugins.tasks.spans.tiny import run
from tests.plugins.tasks.speech import tiny


@pytest.fixture(scope="module", params=["whisper", pytest.param("ctc", marks=pytest.mark.slow)])
def case(request, tmp_path_factory):
    """The labels are the source's own texts."""
    source, folder = request.getfixturevalue(request.param), tmp_path_factory.mktemp("run")
    model = tiny.opened(source)

    def transcribe(item):
        return task_of(model).generate(SourceRunner(model), item)

    texts = [transcribe(tiny.sound(1.4, seed))["text"].replace('"', '""') for seed in range(5)]
    data = {"uses": "audio", "path": tiny.write_clips(folder / "clips", texts, 1.4)}
    stages = [
        {"uses": "onnx", "id": "fp32"},
        {"uses": "quantize", "scheme": "weights", "bits": 2, "rounding": "nearest"},
        {"uses": "onnx", "id": "ruined"},
        {"uses": "validate", "samples": 2},
        "evaluate",
    ]
    manifest = run(folder, {"name": source}, data | {"calibration": 2}, stages)
    build, path = Path(manifest["directory"], "fp32"), folder / "long.flac"
    soundfile.write(path, tiny.sound(2.3).repeat(2)[:, None] * [1, 0.5], 2 * tiny.RATE)
    return SimpleNamespace(manifest=manifest, build=build, path=path, transcribe=transcribe)


def test_a_right_build_passes_and_a_ruined_one_misses(case):
    right, ruined = (case.manifest["builds"][id] for id in ("fp32", "ruined"))
    assert (right["verdict"], ruined["verdict"]) == ("passed", "missed")
    figures = [right["metrics"][name] for name in ("wer", "wer_drop", "wer_to_source", "agreement")]
    assert figures == [0, 0, 0, 100] and right["metrics"]["kl"] < 1e-6
    assert ruined["metrics"]["wer_drop"] == ruined["metrics"]["wer_to_source"] > 20
    assert ".wav" in (case.build.parent / "report.html").read_text()


def test_a_build_predicts_as_the_source_from_files_and_arrays(case):
    build, wanted = modelpress.load(case.build), case.transcribe(case.path)
    samples, rate = soundfile.read(case.path)
    assert build.predict(case.path) == build.predict((samples, rate)) == wanted
    assert build.predict([str(case.path), case.path.read_bytes()]) == [wanted] * 2
    clip = tiny.sound(0.4)
    assert build.predict(clip) == build.predict(clip.tolist()) == case.transcribe(clip) != wanted
    assert build.predict([clip, np.zeros(5)])[0] == case.transcribe(clip)


def test_the_real_time_factor_is_per_second_of_the_clip(case, monkeypatch):
    build = modelpress.load(case.build)
    monkeypatch.setattr(handler, "time", SimpleNamespace(perf_counter=iter([10, 13]).__next__))
    assert build.task().timings(build, tiny.sound(0.5)) == {"real_time_factor": 6}


def test_the_command_predicts_and_names_a_bad_file(case):
    done = run_python(
        "-m", "modelpress", "predict", str(case.build), str(case.path), cwd=case.build
    )
    assert json.loads(done.stdout) == case.transcribe(case.path)
    done = run_python("-m", "modelpress", "predict", str(case.build), __file__, cwd=case.build)
    assert done.returncode == 2 and "cannot read the audio" in done.stderr


def test_a_wheel_transcribes_with_only_what_it_requires(case, tmp_path):
    arguments = ["package", str(case.build), "--name", "ears", "--out", str(tmp_path)]
    done = run_python("-m", "modelpress", *arguments, cwd=tmp_path)
    assert done.returncode == 0 and "made-up" not in done.stderr, done.stderr
    (wheel,) = tmp_path.glob("*.whl")
    required = shipping.requirements_of(wheel).keys()
    assert {"soundfile", "soxr"} <= required
    assert not {"torch", "transformers", "jiwer", "scipy", "pillow"} & required
    site = shipping.environment(tmp_path / "site", wheel)
    found = shipping.evaluate(site, f"ears.load().predict({str(case.path)!r})", "import ears")
    assert found == case.transcribe(case.path)
