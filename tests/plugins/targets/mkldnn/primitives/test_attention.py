import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from modelpress_plugins.targets.mkldnn.runtime.primitives import attention, library
from modelpress_plugins.targets.mkldnn.runtime.primitives.attention import Attention
from modelpress_plugins.targets.mkldnn.runtime.primitives.compiled_segment import CompiledSegment

LAYOUTS = {
    "plain": lambda n: torch.randn(3, 4, n, 8),
    "by token": lambda n: torch.randn(3, n, 4, 8).transpose(1, 2),
    "of one projection": lambda n: torch.randn(3, n, 3, 4, 8)[:, :, 1].transpose(1, 2),
    "tokens first": lambda n: torch.randn(n, 3, 4, 8).permute(1, 2, 0, 3),
}


def attend(query, key, value, attn_mask=None):
    return functional.scaled_dot_product_attention(query, key, value, attn_mask, scale=0.3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [None, (70, 61), (3, 1, 1, 61), (1, 4, 70, 61), (3, 1, 70, 61)])
@pytest.mark.parametrize("most", [1 << 21, 40_000])
def test_it_equals_torchs(layout, shape, most, monkeypatch):
    monkeypatch.setattr(attention, "MOST_SCORES", most)
    named = dict(zip(("query", "key", "value"), map(LAYOUTS[layout], (70, 61, 61)), strict=True))
    if shape:
        named["attn_mask"] = torch.randn(shape).masked_fill(torch.rand(shape) < 0.3, -torch.inf)
    torch.testing.assert_close(Attention(0.3, None)(**named), attend(**named), atol=1e-5, rtol=0)


@pytest.mark.parametrize("fill", [-torch.inf, torch.finfo().min])
def test_a_row_that_is_masked_whole_gives_what_torch_gives(fill):
    named = {name: torch.randn(1, 4, 70, 8) for name in ("query", "key", "value")}
    named["attn_mask"] = torch.zeros(70, 70).index_fill(0, torch.tensor([5]), fill)
    torch.testing.assert_close(Attention(0.3, attend)(**named), attend(**named), atol=1e-5, rtol=0)


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.ModuleList(nn.Linear(32, 32) for _ in range(4)) for _ in range(2)
        )

    def forward(self, x, hidden):
        seen = (hidden < 1)[:, None]
        for *projections, out in self.blocks:
            heads = (layer(x).unflatten(2, (4, 8)).transpose(1, 2) for layer in projections)
            x = x + out(attend(*heads, seen).transpose(1, 2).flatten(2))
        return x


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_blocks_run_as_one_segment_unless_a_row_is_masked_whole(
    precision, make, noise, monkeypatch
):
    if not library.is_available():
        pytest.skip("there are no segments without oneDNN's C interface")
    made, segments = make(Blocks(), (2, 9, 32), (2, 9, 9), precision=precision), []
    run = CompiledSegment.run
    monkeypatch.setattr(CompiledSegment, "run", lambda *a: segments.append(a[0]) or run(*a))
    x, hidden = noise(2, 9, 32), noise(2, 9, 9)
    reference = made.eager if precision == "fp32" else made.simulate
    for is_masked_whole in (False, True):
        hidden[1, 4] = 2 * is_masked_whole
        segments.clear()
        assert np.isclose(made.run(x, hidden)[0], reference(x, hidden)[0], atol=1e-4).mean() > 0.97
        assert (len(segments) > 2) == is_masked_whole


@pytest.mark.parametrize("finish", [lambda x: x, torch.tanh, lambda x: x.clamp(-1, 1)])
def test_a_mask_that_a_layer_makes(finish, make, noise):
    class Biased(nn.Module):
        def __init__(self):
            super().__init__()
            self.projections = nn.ModuleList(nn.Linear(32, 32) for _ in range(3))
            self.bias = nn.Linear(5, 9)

        def forward(self, x, places):
            heads = [layer(x).unflatten(2, (4, 8)).transpose(1, 2) for layer in self.projections]
            bias = self.bias(places)
            return attend(*heads, finish(bias)), bias

    made, inputs = make(Biased(), (1, 9, 32), (1, 4, 9, 5)), (noise(1, 9, 32), noise(1, 4, 9, 5))
    np.testing.assert_allclose(made.run(*inputs)[0], made.eager(*inputs)[0], atol=1e-5)
