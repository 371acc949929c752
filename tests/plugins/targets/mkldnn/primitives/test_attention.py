import pytest
import torch
from torch.nn import functional

from modelpress_plugins.targets.mkldnn.runtime.primitives import attention
from modelpress_plugins.targets.mkldnn.runtime.primitives.attention import Attention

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
