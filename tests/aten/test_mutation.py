"""In-place ops, views and state."""

import random

import pytest
import torch
from torch import nn

from modelpress.api import StageError
from tests.aten.importing import DYNAMIC, IMAGES, checked, imported


def reshape_is_a_view_or_a_copy(x):
    y = x * 2
    y.reshape(x.size(0), -1).add_(1)
    copy = y.transpose(2, 3).reshape(x.size(0), -1)
    copy.mul_(3)
    y.sub_(5)
    return y, copy


def strides_pass_through_arithmetic(x):
    y = x.permute(0, 2, 3, 1) + 1
    y.contiguous().zero_()
    y.permute(0, 3, 1, 2).contiguous().mul_(2)
    return y


def conversion_to_the_same_dtype_is_the_tensor_itself(x):
    y = x + 1
    y.float().mul_(2)
    y.double().mul_(3)
    y.detach().add_(1)
    y.clone().zero_()
    return y


def views_without_an_inverse(x):
    y = x + 1
    y.diagonal(0, 2, 3).zero_()
    y.unfold(3, 2, 3).mul_(2)
    return y


def broadcast_view_sees_a_later_write(x):
    y = x[:, :1] * 2
    wide = y.expand(-1, 4, -1, -1)
    y[..., -1] = 7
    return wide + 0


def fresh_constant_is_written(x):
    offsets = torch.tensor([1.0, 2.0, 3.0])
    offsets += x.mean((0, 2, 3))
    return offsets


def indexed_writes(x):
    y = x.clone()
    y[:, [0, 2], :, [1, -1]] = 3.0
    y[y[:, :, 0, 0] > 0] = x[0, 0]
    y[y < -1] *= 2
    y.index_put_((torch.tensor([0, 0]),), x[:1], accumulate=True)
    return y


def spectrum_is_written(x):
    spectrum = torch.fft.rfft(x)
    kept = torch.zeros_like(spectrum)
    kept[..., :2] = spectrum[..., :2] * 1j
    return torch.fft.irfft(kept)


@pytest.mark.parametrize(("how", "shape"), [("trace", DYNAMIC), ("export", IMAGES)])
@pytest.mark.parametrize(
    "function",
    [
        reshape_is_a_view_or_a_copy,
        strides_pass_through_arithmetic,
        conversion_to_the_same_dtype_is_the_tensor_itself,
        views_without_an_inverse,
        broadcast_view_sees_a_later_write,
        fresh_constant_is_written,
        indexed_writes,
        spectrum_is_written,
    ],
)
def test_later_readers_see_what_pytorch_shows_them(function, how, shape):
    checked(function, shape, how=how)


def test_a_write_to_an_einsum_that_is_a_view_is_never_lost():
    def program(x):
        return torch.einsum("bchw->bhwc", x).add_(1), x

    with pytest.raises(StageError, match="may or may not have changed"):
        imported(program)


STEPS = [
    lambda t: t.transpose(0, -1),
    lambda t: t[..., 1:] if t.shape[-1] > 1 else t,
    lambda t: t[..., ::2],
    lambda t: t[-1] if t.dim() > 1 else t,
    lambda t: t.flatten(),
    lambda t: t.unsqueeze(1),
    lambda t: t.contiguous(),
    lambda t: t.chunk(2, -1)[-1],
    lambda t: t * 0.5,
    lambda t: t.add_(1),
    lambda t: t.neg_(),
    lambda t: t.clamp_(min=0),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_of_views_and_writes(seed):
    def program(x):
        choices, tensors = random.Random(seed), [x]
        for _ in range(16):
            tensors.append(choices.choice(STEPS)(choices.choice(tensors[-5:])))
        return tensors

    checked(program, [3, 4, 5])


class Scratch(nn.Module):
    """Buffers that are written, though no call can tell what an earlier one did."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("scratch", torch.zeros(IMAGES))
        self.register_buffer("masked", torch.randn(10))

    def forward(self, x):
        self.calls += 1
        self.masked[:3] = 0
        self.scratch.copy_(x * self.masked)
        return self.scratch + 1


@pytest.mark.parametrize("how", ["trace", "script", "export"])
def test_a_buffer_may_be_written_if_the_next_call_cannot_tell(how):
    checked(Scratch, how=how)


class RunningMean(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(()))

    def forward(self, x):
        self.level.mul_(0.9999).add_(x.mean() * 1e-4)
        return x - self.level


@pytest.mark.parametrize("how", ["trace", "script", "export"])
def test_state_in_a_buffer_is_refused_by_name(how):
    with pytest.raises(StageError, match="changes 'level' in each call"):
        imported(RunningMean, how=how)


class Difference(nn.Module):
    def __init__(self):
        super().__init__()
        self.previous = torch.zeros(IMAGES)

    def forward(self, x):
        change, self.previous = x - self.previous, x
        return change


@pytest.mark.parametrize(("how", "cause"), [("trace", "not repeatable"), ("script", "'previous'")])
def test_state_in_an_attribute_is_refused(how, cause):
    with pytest.raises(StageError, match=cause):
        imported(Difference, how=how)
