"""Sounds for a recipe that names no clips: syllables from a source and filter model of a voice."""

import random

import numpy as np
from scipy import signal

from modelpress.api import Array, Clip

_RATE = 16_000
_STEP = 80
"""For how many samples the mouth holds still."""
_VOWELS = (
    (270, 2290, 3010),
    (530, 1840, 2480),
    (660, 1720, 2410),
    (730, 1090, 2440),
    (570, 840, 2410),
    (300, 870, 2240),
)
"""The first three formants in Hz, from the vowel of "heed" round to that of "who"."""
_CONSONANTS = (
    ((290, 610, 2150), 0.5, 0.0),
    ((260, 2070, 3020), 0.5, 0.0),
    ((310, 1060, 1380), 0.6, 0.0),
    ((200, 900, 2100), 0.05, 0.0),
    ((200, 1700, 2600), 0.05, 0.0),
    ((320, 1400, 2600), 0.0, 1.0),
)
"""The formants, voicing and hiss of w, y, r, b, d and s."""
_BANDWIDTHS = (80, 100, 150, 250)
_FOURTH_FORMANT = 3400


def babble(seed: int) -> Clip:
    draw, noise = random.Random(int(seed)), np.random.RandomState(seed)
    *formants, voicing, hiss = _movements(draw)
    count = len(voicing) * _STEP
    pitch = draw.uniform(95, 210) * np.linspace(1.15, 0.8, count)
    pulses = np.diff(np.floor(np.cumsum(pitch / _RATE)), prepend=0)
    voice = signal.lfilter([1], [1, -0.9], pulses - pulses.mean()) * voicing.repeat(_STEP)
    formants.append(np.full(len(voicing), _FOURTH_FORMANT))
    for frequencies, bandwidth in zip(formants, _BANDWIDTHS, strict=True):
        voice = _resonate(voice, frequencies, bandwidth)
    hissing = np.diff(noise.standard_normal(count + 2), 2) * hiss.repeat(_STEP)
    sound = voice / np.abs(voice).max() + 0.03 * hissing + 0.002 * noise.standard_normal(count)
    return Clip(f"sound {seed + 1}", (draw.uniform(0.2, 0.7) * sound).astype(np.float32), _RATE)


def _movements(draw: random.Random) -> list[Array]:
    """Three formants, voicing and hiss at each step of a few syllables."""
    rest = (500, 1500, 2500, 0.0, 0.0)
    poses: list[tuple[float, tuple[float, ...]]] = [(0.2, rest)]
    for _ in range(draw.randint(3, 8)):
        formants, voicing, hiss = draw.choice(_CONSONANTS)
        poses.append((draw.uniform(0.03, 0.07), (*formants, voicing, hiss)))
        poses.append((draw.uniform(0.05, 0.18), (*draw.choice(_VOWELS), 1.0, 0.0)))
    poses.append((0.3, rest))
    times = np.cumsum([part for held, _ in poses for part in (0.05, held)])
    steps = np.arange(0, times[-1], _STEP / _RATE)
    values = np.repeat([pose for _, pose in poses], 2, axis=0)
    return [np.interp(steps, times, column) for column in values.T]


def _resonate(sound: Array, frequencies: Array, bandwidth: float) -> Array:
    """A filter of two poles, with a gain of 1 at 0 Hz."""
    radius, state, parts = np.exp(-np.pi * bandwidth / _RATE), np.zeros(2), []
    for part, frequency in zip(sound.reshape(-1, _STEP), frequencies, strict=True):
        poles = [1, -2 * radius * np.cos(2 * np.pi * frequency / _RATE), radius**2]
        filtered, state = signal.lfilter([sum(poles)], poles, part, zi=state)
        parts.append(filtered)
    return np.concatenate(parts)
