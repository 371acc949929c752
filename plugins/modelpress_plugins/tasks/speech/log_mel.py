"""Whisper's features: a log-mel spectrogram."""

import functools

import numpy as np

from modelpress.api import Array

_HIGHEST_HZ = 8000
_FLOOR = 1e-10
_DYNAMIC_RANGE = 8
_FRAMES_AT_ONCE = 256


def log_mel(samples: Array, rate: int, bands: int, n_fft: int, hop: int) -> Array:
    """[band, frame], with a frame centred on every `hop`-th sample."""
    padded = np.pad(samples, n_fft // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft)[::hop][:-1]
    window, filters = np.hanning(n_fft + 1)[:-1].astype(np.float32), _filters(rate, bands, n_fft)
    power = np.zeros((bands, len(frames)), np.float32)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        some = slice(start, start + _FRAMES_AT_ONCE)
        if frames[some].any():  # Most of a short clip's window is padding.
            spectrum = np.fft.rfft(frames[some] * window).T
            energy = np.ascontiguousarray(spectrum.real**2 + spectrum.imag**2)
            # Not a matrix product: the threads of NumPy's BLAS would spin against the runtime's.
            for band, (first, weights) in enumerate(filters):
                power[band, some] = (weights * energy[first : first + len(weights)]).sum(0)
    logs = np.log10(np.maximum(power, _FLOOR))
    return (np.maximum(logs, logs.max() - _DYNAMIC_RANGE) + 4) / 4


@functools.cache
def _filters(rate: int, bands: int, n_fft: int) -> list[tuple[int, Array]]:
    """Triangles of equal area on Slaney's mel scale: each one's first bin, and its weights.

    The scale has 15 steps of equal width up to 1 kHz, and from there 27 for each factor of 6.4.
    """
    mels = np.linspace(0, 15 + 27 * np.log(_HIGHEST_HZ / 1000) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    bins, filters = np.fft.rfftfreq(n_fft, 1 / rate), []
    for low, peak, high in np.lib.stride_tricks.sliding_window_view(edges, 3):
        first, last = np.searchsorted(bins, [low, high])
        weights = np.interp(bins[first:last], [low, peak, high], [0, 2 / (high - low), 0])
        filters.append((int(first), weights[:, None].astype(np.float32)))
    return filters
