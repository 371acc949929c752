import json
import shutil

import numpy as np
import pytest
import soundfile

from modelpress.api import InputError, Model, TensorSpec
from tests.plugins.tasks.speech import tiny

TEXTS = ["one, two", "naïve", "3"]


def recognizer(**task):
    inputs = [TensorSpec(name="input", shape=(1, "samples"))]
    return Model(None, inputs, task={"uses": "automatic-speech-recognition", **task})


@pytest.fixture
def folder(tmp_path):
    return tiny.write_clips(tmp_path / "clips", TEXTS, seconds=0.2)


def read(path, **options):
    samples = tiny.samples(recognizer(), path=path, **options)
    batches = [samples.batch([index]) for index in range(len(samples))]
    texts = [batch.labels[0] for batch in batches] if samples.labelled else None
    return (
        [batch.raw[0].name.rpartition("/")[2] for batch in batches],
        texts,
        "".join(samples.notes),
    )


def test_a_sample_has_its_clip_its_inputs_and_its_text(folder):
    batch = tiny.samples(recognizer(), path=folder).batch([1])
    assert np.array_equal(batch.inputs[0], [tiny.sound(0.2, 1)])
    assert (batch.labels.tolist(), batch.raw[0].seconds) == (["naïve"], 0.2)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("metadata.csv", "\ufeffClips\r\n\r\nText;File Name\r\n3;2.WAV\r\nnaïve;.\\1.wav\r\n"),
        ("Metadata.tsv", "id\tpath\tsentence\n7\t1.wav\tnaïve\n8\t 2.wav \t3\n"),
        (
            "metadata.jsonl",
            "\n".join(
                json.dumps({"file_name": f"{n}.wav", "text": t}) for n, t in [(1, "naïve"), (2, 3)]
            ),
        ),
    ],
)
def test_tables_are_read_as_people_save_them(folder, name, table):
    (folder / "metadata.csv").unlink()
    (folder / name).write_bytes(table.encode())
    names, texts, notes = read(folder)
    assert (names, texts) == (["1.wav", "2.wav"], TEXTS[1:])
    assert "left out 1 clip (0.wav) that no row" in notes
    assert read(folder / name) == (names, texts, "")


def test_each_subfolder_may_have_a_table_of_its_own(folder):
    shutil.copytree(folder, folder.with_name("more"))
    assert read(folder.parent)[1:] == (TEXTS * 2, "")


def test_clips_without_texts_are_unlabelled(folder):
    assert read(folder, labelled=False)[1:] == (None, "")
    (folder / "metadata.csv").write_text("file_name,speaker\n0.wav,Ann\n")
    assert "has no texts" in read(folder)[2]
    assert read(folder, text_column="Speaker")[1] == ["Ann"]
    (folder / "metadata.csv").rename(folder / "memo.m4a")
    (folder / "._0.wav").write_bytes(b"macOS")
    names, texts, notes = read(folder)
    assert (len(names), texts) == (3, None)
    assert "has no metadata.csv" in notes and "(memo.m4a) in a format that is not read" in notes


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file_name,text\n0.wav,a\n9.wav,b", r"csv:3 names '9.wav', which is no file"),
        ("file_name,text\n0,a", "Did you mean '0.wav'"),
        ("file_name,text\n0.wav,a\n./0.wav,b", r"csv:3 names './0.wav', as does .*csv:2"),
        ("file_name,text\n0.wav,a\n1.wav,", "csv:3 has no text"),
        ("file_name,text\n,a", "csv:2 names no file"),
        ("file_name,text\n0.wav,a, b", "Put quotes"),
        ("file_name,text\n", "no rows"),
        ("0.wav,a\n1.wav,b", "no column called file_name"),
    ],
)
def test_a_faulty_table_is_refused_by_its_line(folder, table, message):
    (folder / "metadata.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        read(folder)


def test_a_corrupt_clip_stops_the_run_unless_it_may_be_skipped(folder):
    (folder / "1.wav").write_text("<html>")
    with pytest.raises(InputError, match=r"1\.wav: it is corrupt.*skip_corrupt"):
        tiny.samples(recognizer(), path=folder)
    assert read(folder, skip_corrupt=True)[1:] == (TEXTS[::2], "skipped 1 corrupt clip (1.wav).")


def test_what_is_no_folder_of_clips_or_no_recognizer_is_refused(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    for path, message in [(tmp_path / "empty", "it is empty"), (folder / "0.wav", "single clip")]:
        with pytest.raises(InputError, match=message):
            read(path)
    with pytest.raises(InputError, match="needs a model with the task"):
        tiny.samples(Model(None, recognizer().inputs), path=folder)


def test_the_digest_follows_the_sound_the_text_and_the_task(folder):
    def hashes(**task):
        samples = tiny.samples(recognizer(**task), path=folder)
        return samples.digest(0), samples.identity(0)

    seen = [hashes(), hashes(normalize=True)]
    (folder / "metadata.csv").write_text("file_name,text\n0.wav,other")
    seen.append(hashes())
    soundfile.write(folder / "0.wav", tiny.sound(0.3), tiny.RATE)
    digests, identities = zip(*seen, hashes(), strict=True)
    assert len(set(digests)) == 4 and len(set(identities[:3])) == 1 != len(set(identities))


def test_without_a_path_synthetic_sounds_stand_in():
    samples = tiny.samples(recognizer(sampling_rate=8_000), sounds=3)
    assert samples.stand_in and not samples.labelled and "synthetic" in samples.notes[0]
    assert len({samples.identity(index) for index in range(3)}) == len(samples) == 3
    first, again = samples.batch([2]), samples.batch([2])
    assert np.array_equal(first.inputs[0], again.inputs[0]) and first.raw[0].rate == 8_000
