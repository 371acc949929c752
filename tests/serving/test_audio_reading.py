import io
import struct

import numpy as np
import pytest
import soundfile

from modelpress.api import InputError, check_audio, read_audio

RATE = 16_000


def chord(rate, seconds=2.0):
    time = np.arange(round(rate * seconds)) / rate
    waves = sum(0.2 * np.sin(2 * np.pi * hertz * time) for hertz in (220, 1000, 2500))
    return (waves * np.sin(np.pi * time / seconds)).astype(np.float32)


def saved(samples, rate=RATE, format="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


@pytest.mark.parametrize(
    ("format", "subtype", "rate", "error"),
    [
        ("WAV", "FLOAT", RATE, 1e-7),
        ("WAV", "PCM_16", 44_100, 1e-4),
        ("WAV", "PCM_24", 96_000, 1e-4),
        ("WAV", "PCM_U8", 11_025, 0.02),
        ("WAV", "ULAW", 8_000, 0.03),
        ("FLAC", "PCM_16", 22_050, 1e-4),
        ("AIFF", "PCM_16", 48_000, 1e-4),
        ("MP3", "MPEG_LAYER_III", 44_100, 0.03),
        ("OGG", "VORBIS", 44_100, 0.05),
        ("OGG", "OPUS", 48_000, 0.05),
    ],
)
def test_each_format_gives_the_sound_at_the_wanted_rate(tmp_path, format, subtype, rate, error):
    stereo = chord(rate)[:, None] * [0.5, 1.5]
    (path := tmp_path / "é clip.raw").write_bytes(saved(stereo, rate, format, subtype))
    for source in (path, str(path), path.read_bytes()):
        clip = read_audio(source, RATE)
        assert (clip.samples.dtype, clip.seconds) == (np.float32, 2)
        assert np.abs(clip.samples - chord(RATE)).max() < error


def test_an_mp3_in_blocks_is_the_same_as_read_whole():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 10 * RATE)
    file = saved(noise, format="MP3")
    whole, _ = soundfile.read(io.BytesIO(file))
    assert np.abs(read_audio(file, RATE).samples - whole).max() < 1e-5


def test_what_the_wanted_rate_cannot_hold_is_removed_and_not_folded_down():
    time = np.arange(48_000) / 48_000
    whistle = np.sin(2 * np.pi * 12_000 * time) * np.sin(np.pi * time)
    assert np.abs(read_audio((whistle, 48_000), RATE).samples).max() < 1e-3


def test_a_stream_whose_header_has_no_length_is_read_to_its_end():
    wav, flac = bytearray(saved(chord(RATE))), bytearray(saved(chord(RATE), format="FLAC"))
    wav[4:8] = wav[40:44] = b"\xff" * 4
    flac[22:26] = bytes(4)
    for file in (wav, flac):
        assert np.abs(read_audio(bytes(file), RATE).samples - chord(RATE)).max() < 1e-4


@pytest.mark.parametrize(
    "source",
    [
        chord(RATE),
        chord(RATE).tolist(),
        (chord(RATE) * 32768).astype(np.int16),
        (chord(44_100), 44_100),
        (np.stack([chord(8_000)] * 2), 8_000),
        (np.stack([chord(8_000)] * 6, axis=1), 8_000.0),
        {"array": chord(48_000), "sampling_rate": 48_000, "path": "a.wav"},
        {"raw": chord(RATE), "sampling_rate": RATE},
    ],
    ids=range(8),
)
def test_arrays_are_taken_as_libraries_give_them(source):
    assert np.abs(read_audio(source, RATE).samples - chord(RATE)).max() < 1e-4


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere.wav", "nowhere.wav: it is missing"),
        ("a" * 5000, "it is missing"),
        (b"", "it is corrupt, or in another format"),
        (b"\0\0\0\x20ftypM4A " + bytes(100), "Save it as WAV, FLAC, MP3 or Ogg"),
        (saved(chord(RATE), format="FLAC")[:9000], "it is corrupt"),
        (saved(np.zeros(0)), "it has no samples"),
        (np.zeros(0), "it has no samples"),
        (saved(chord(RATE) * 32768, subtype="FLOAT"), "Scale the samples"),
        (np.array([0, np.nan]), "a sample of nan"),
        ((chord(RATE), 16), "its rate is 16"),
        (np.zeros((80, 3000)), "no axis of up to 64 channels"),
        (np.arange(5), "an array of floats, int16 or int32"),
        (None, "takes audio as a path"),
    ],
    ids=range(13),
)
def test_bad_audio_is_refused_with_its_cause(source, message):
    with pytest.raises(InputError, match=message):
        read_audio(source, RATE)


@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_joined_files_are_not_cut_short_in_silence(format):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 5 * RATE)
    file = saved(noise, format=format)
    assert read_audio(file + b"TAG" + bytes(125), RATE).seconds == 5
    with pytest.raises(InputError, match=r"goes on after the 5\.0 s"):
        read_audio(file + saved(noise[::-1], format=format), RATE)


def test_a_clip_past_the_limit_is_refused_by_its_header(tmp_path):
    header, size = bytearray(saved(np.zeros(0))), 2 * RATE * 3600 * 5
    header[4:8], header[40:44] = struct.pack("<I", size + 36), struct.pack("<I", size)
    with (path := tmp_path / "long.wav").open("wb") as file:
        file.write(header)
        file.truncate(len(header) + size)
    with pytest.raises(InputError, match="over the limit of 4 hours"):
        check_audio(path)
