"""Kinds of model from public bug reports against converters, each with a few variants.

Some need inputs of their own, or may be refused by a target, so they stand apart from `CASES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import nn
from torch.nn.utils import rnn
from torchvision import ops

from modelpress.api import Model, ModelOptions
from modelpress.sources.opening import complete

from .case import Case, Function

REPORTED: dict[str, "Reported"] = {}


@dataclass(eq=False)
class Reported(Case):
    sample: Callable[[int], tuple] | None = None
    """Makes the inputs of a trial from its number, with torch's generator seeded."""
    refused_by: tuple[str, ...] = ()
    exportable: bool = True
    """Whether `torch.export` can capture it."""

    def arrays(self, number):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(number)
            return [tensor.numpy() for tensor in self.sample(number)]

    def model(self):
        specs = ModelOptions(inputs=self.inputs).inputs
        example = self.sample and self.arrays(0)
        return complete(Model(self.module(), specs, example=example), self.dims)

    def trials(self):
        return [self.arrays(number) for number in (1, 2, 3)] if self.sample else super().trials()


def reported(name, *inputs, **settings):
    """Register a module class, or a function of the inputs."""

    def register(target):
        factory = target if isinstance(target, type) else lambda: Function(target)
        REPORTED[name] = Reported(name, "reported", factory, list(inputs), **settings)
        return target

    return register


def variant(name, of, factory, **changes):
    REPORTED[name] = replace(REPORTED[of], name=name, factory=factory, _graphs={}, **changes)


def integers(*shape):
    return {"shape": list(shape), "dtype": "int64"}


# Scattering to shared destinations


def graph_sample(number):
    return torch.randn(6, 4), torch.randint(5, (2, 14))


def growing_graph_sample(number):
    return torch.randn(6 + number, 4), torch.randint(5, (2, 14 + 3 * number))


@reported("scatter_duplicates", [6, 4], integers(2, 14), sample=graph_sample, refused_by=("ncnn",))
class MessagePassing(nn.Module):
    def __init__(self):
        super().__init__()
        self.message = nn.Linear(4, 4)

    def forward(self, nodes, edges):
        messages, empty = self.message(nodes)[edges[0]], torch.zeros_like(nodes)
        places = edges[1, :, None].expand_as(messages)
        return (
            empty.index_add(0, edges[1], messages),
            empty.index_put((edges[1],), messages, accumulate=True),
            empty.scatter_reduce(0, places, messages, "mean", include_self=False),
            empty.scatter_reduce(0, places, messages, "amax", include_self=False),
        )


def every_reduction(nodes, edges):
    messages = nodes[edges[0]]
    places = edges[1, :, None].expand_as(messages)
    results = []
    for own in (True, False):
        for how in ("sum", "prod", "mean", "amax", "amin"):
            results.append(nodes.scatter_reduce(0, places, messages, how, include_self=own))
        for how in ("prod", "mean", "amax", "amin"):
            results.append(nodes.index_reduce(0, edges[1], messages, how, include_self=own))
        whole = [(3 * x).long() for x in (nodes, messages)]
        for how in ("mean", "amin"):
            results.append(whole[0].scatter_reduce(0, places, whole[1], how, include_self=own))
    return (
        *results,
        nodes.t().scatter_reduce(-1, places.t()[:3, :5], messages.t(), "mean"),
        nodes.scatter_add(0, places[:, :2], messages),
        nodes.scatter(0, places, 2.5),
        nodes.scatter(0, places, 1.5, reduce="multiply"),
        nodes.scatter(0, places, messages, reduce="add"),
        nodes.index_add(0, edges[1], messages, alpha=0.5),
        nodes.index_fill(0, edges[1, :2], -1.0),
        torch.bincount(edges[1], minlength=6),
        torch.bincount(edges[1], messages[:, 0]),
    )


variant(
    "scatter_reductions",
    "scatter_duplicates",
    lambda: Function(every_reduction),
    refused_by=("ncnn", "litert"),
)
variant(
    "scatter_reductions_dynamic",
    "scatter_reductions",
    lambda: Function(every_reduction),
    inputs=[["nodes", 4], integers(2, "edges")],
    dims={"nodes": 6, "edges": 14},
    sample=growing_graph_sample,
)


# Packed sequences

LENGTHS = [(6, 4, 2), (1, 6, 3), (2, 2, 4), (1, 1, 1)]


def sequence_sample(number):
    return torch.randn(3, 6, 4), torch.tensor(LENGTHS[number])


def growing_sequence_sample(number):
    steps = 6 + number
    return torch.randn(3 + number, steps, 4), torch.randint(1, steps + 1, (3 + number,))


@reported(
    "packed_gru",
    [3, 6, 4],
    integers(3),
    sample=sequence_sample,
    refused_by=("pnnx", "ncnn", "litert"),
    exportable=False,
)
class PackedReader(nn.Module):
    def __init__(self, layer=nn.GRU, total_length=6, **settings):
        super().__init__()
        self.reader = layer(4, 5, batch_first=True, **{"bidirectional": True} | settings)
        self.total_length = total_length

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        packed, last = self.reader(packed)
        return rnn.pad_packed_sequence(packed, True, -1.0, self.total_length), last


variant("packed_lstm", "packed_gru", lambda: PackedReader(nn.LSTM, None, num_layers=2))
variant(
    "packed_rnn_dynamic",
    "packed_gru",
    lambda: PackedReader(nn.RNN, None, bidirectional=False),
    inputs=[["batch", "steps", 4], integers("batch")],
    dims={"batch": 3, "steps": 6},
    sample=growing_sequence_sample,
)


# Lengths that the model predicts


@reported("repeat_by_duration", [1, 9, 4], refused_by=("ncnn",))
class LengthRegulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.duration, self.decoder = nn.Linear(4, 1), nn.Conv1d(4, 3, 3, padding=1)

    def forward(self, tokens):
        frames = (2 + 3 * self.duration(tokens)).round().clamp(0, 6).long().flatten()
        return self.decoder(tokens.repeat_interleave(frames, 1).transpose(1, 2))


@reported(
    "repeat_then_upsample",
    ["tokens", 4],
    dims={"tokens": 30},
    sample=lambda number: (torch.randn(30 + number, 4),),
    refused_by=("ncnn",),
)
class Vocoder(nn.Module):
    """Constant tokens last no time at all, and the first window is longer than a few frames."""

    def __init__(self):
        super().__init__()
        self.wide, self.up = nn.Conv1d(4, 3, 7, dilation=4), nn.ConvTranspose1d(3, 2, 4, 2, 3)
        self.head = nn.Linear(2, 2)

    def forward(self, tokens):
        frames = (3 * (tokens[:, 0] - tokens[:, 1]).abs()).long()
        repeated = torch.repeat_interleave(tokens, frames, 0).t()[None]
        return self.head(self.up(self.wide(repeated)).mT), tokens[:, 0].repeat_interleave(frames)


@reported("selected_images", [5, 2, 6, 6], refused_by=("ncnn",))
class Selector(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 3, 3), nn.Linear(3, 2)

    def forward(self, x):
        return self.head(self.conv(x[x[:, 0, 0, 0] > x[:, 0, 0, 1]]).mean((2, 3)))


@reported("repeat_by_constants", [2, 3, 4])
def repeat_by_constants(x):
    return x.repeat_interleave(torch.tensor([2, 0, 3]), 1)


# Autograd functions


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, sharpness):
        opening = torch.sigmoid(sharpness * x)
        return x * opening, opening


@reported("autograd_function", [1, 3, 8, 8])
class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1)

    def forward(self, x):
        x, opening = Gate.apply(self.first(x), 1.7)
        return Gate.apply(self.second(x), 0.5)[0] + opening


class Statistics(torch.autograd.Function):
    """Its results come in another order than it makes them, and one is its argument."""

    @staticmethod
    def forward(ctx, scale, x, weight, unused):
        mean = x.mean(1, keepdim=True)
        scaled = Gate.apply(x - mean, scale)[1] * weight
        largest, place = x.max(1)
        ctx.mark_non_differentiable(place)
        return place, scaled, x, mean, largest


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(x, same, table):
        return (x.round() + same * table[0]).reshape(x.shape[0], -1)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass


class Checkpointing(torch.autograd.Function):
    @classmethod
    def forward(cls, ctx, layer, x):
        return layer(x), None


statistics = Statistics.apply


@reported("autograd_variants", ["batch", 3, 4], dims={"batch": 2})
class Functions(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        y = Checkpointing.apply(self.layer, x)[0] + 1
        Doubling.apply(y)
        return *statistics(0.5, y, self.weight, None), Rounding.apply(x, x, [3.0])


# Spectra


@reported("stft_mask_istft", [1, "length"], dims={"length": 160}, exportable=False)
class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(32))
        self.mask = nn.Conv1d(17, 17, 3, padding=1)

    def forward(self, wave):
        spectrum = torch.stft(wave, 32, 8, window=self.window, return_complex=True)
        cleaned = spectrum * self.mask(spectrum.abs()).sigmoid()
        return torch.istft(cleaned, 32, 8, window=self.window, length=wave.shape[1])


variant(
    "stft_mask_istft_fixed", "stft_mask_istft", Denoiser, inputs=[[2, 99]], dims={}, exportable=True
)


@reported("istft_settings", [2, 70], exportable=False)
def istft_settings(wave):
    def through(wave, n, length=None, **settings):
        spectrum = torch.stft(wave, n, return_complex=True, **settings)
        changed = torch.polar(spectrum.abs().sqrt(), 0.3 * spectrum.real)
        return torch.istft(changed, n, length=length, **settings)

    hamming, hann = torch.hamming_window, torch.hann_window
    return (
        through(wave, 16),
        through(wave, 16, hop_length=5, window=hamming(16), center=False),
        through(wave, 16, 50, hop_length=3, win_length=11, window=hann(11), normalized=True),
        through(wave[0], 15, 90, hop_length=15, window=hamming(15)),
        through(wave, 15, hop_length=1, window=hann(15), onesided=False),
    )


variant(
    "istft_settings_dynamic",
    "istft_settings",
    lambda: Function(istft_settings),
    inputs=[[2, "length"]],
    dims={"length": 70},
)


@reported("fourier_unit_dynamic", [1, 2, "height", "width"], dims={"height": 8, "width": 12})
class SpectralMixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2d(4, 4, 1)

    def forward(self, x):
        spectrum = torch.fft.rfft2(x, norm="ortho")
        mixed = self.mix(torch.cat([spectrum.real, spectrum.imag], 1)).relu()
        return torch.fft.irfft2(torch.complex(*mixed.chunk(2, 1)), s=x.shape[2:], norm="ortho")


@reported("fourier_interleaved", ["batch", 2, "height", "width"], dims={"height": 8, "width": 6})
class InterleavedMixer(SpectralMixer):
    def forward(self, x):
        batch = x.shape[0]
        spectrum = torch.view_as_real(torch.fft.rfftn(x, dim=(-2, -1))).permute(0, 1, 4, 2, 3)
        mixed = self.mix(spectrum.reshape(batch, -1, *spectrum.shape[3:])).relu()
        pairs = mixed.view(batch, -1, 2, *mixed.shape[2:]).permute(0, 1, 3, 4, 2).contiguous()
        return torch.fft.irfftn(torch.view_as_complex(pairs), x.shape[-2:], (-2, -1))


@reported("fourier_of_tokens", [2, "length", 6], dims={"length": 7})
def fourier_of_tokens(x):
    first, *others = torch.fft.fft2(x).real.split([1, 2, 3], 2)
    padded = torch.fft.rfft(x, 2 * x.shape[1], 1)
    return first, *others, torch.fft.irfft(padded * padded.conj(), dim=1).unbind(0)[1]


# Linear algebra


def camera_sample(number):
    return torch.randn(2, 5, 3), 2 * torch.eye(3) + 0.3 * torch.randn(2, 3, 3)


@reported("matrix_inverse", [2, 5, 3], [2, 3, 3], sample=camera_sample, refused_by=("ncnn",))
class Unprojector(nn.Module):
    def __init__(self):
        super().__init__()
        self.depth = nn.Linear(3, 1)

    def forward(self, pixels, camera):
        rays = pixels @ torch.linalg.inv(camera).transpose(1, 2)
        return rays * self.depth(rays).exp()


def system_sample(number):
    """Rows in any order, and zeros on the diagonal: it cannot be solved without pivoting."""
    noise = 0.3 * torch.randn(2 + number, 5, 5) * (1 - torch.eye(5))
    return 3 * torch.eye(5)[torch.randperm(5)] + noise, torch.randn(2 + number, 5, 2)


@reported(
    "linear_systems",
    ["batch", 5, 5],
    ["batch", 5, 2],
    dims={"batch": 2},
    sample=system_sample,
    refused_by=("ncnn", "litert"),
)
def linear_systems(a, b):
    lower = torch.linalg.cholesky(a @ a.mT)
    return (
        a.inverse(),
        torch.linalg.inv_ex(a[0])[0],
        torch.linalg.solve(a, b),
        torch.linalg.solve(a, b[..., 0]),
        torch.linalg.solve(a[0], b),
        torch.linalg.solve(a, b.mT, left=False),
        a.det(),
        torch.linalg.det(a[:, :1, :1]),
        torch.linalg.det(torch.cat([a[:, :4], 0 * a[:, :1]], 1).mT),
        *torch.linalg.slogdet(a),
        (a @ a.mT).logdet(),
        lower,
        torch.linalg.solve_triangular(lower + a.triu(1), b, upper=False),
        torch.linalg.solve_triangular(a, b.mT, upper=True, left=False, unitriangular=True),
        torch.cholesky_solve(b, lower),
    )


# Regions


def box_sample(number):
    """Tiny boxes and ones that cross the border, and lastly corners in any order."""
    corners = 24 * torch.rand(4, 2) - 4
    sizes = torch.tensor([[0.5, 0.7], [5.0, 9.0], [19.0, 3.0], [22.0, 26.0]])
    if number == 3:
        sizes = torch.tensor([[-0.5, -0.7], [5.0, -3.0], [-2.0, 9.0], [0.0, 4.0]])
    return torch.randn(1, 3, 20, 24), torch.cat([corners, corners + sizes], 1)


@reported("roi_align_any_boxes", [1, 3, 20, 24], [4, 4], sample=box_sample)
def roi_align_any_boxes(image, boxes):
    return [
        ops.roi_align(image, [boxes], (3, 2), 0.5, ratio, aligned)
        for ratio in (-1, 2)
        for aligned in (True, False)
    ]
