import numpy as np
import pytest
from torch import nn

from modelpress.api import execute, run_passes
from modelpress.passes.single_position import compute_single_positions
from tests.zoo import Case, assert_matches

HEADS = {
    "first": (lambda x: x[:, 0], True),
    "last": (lambda x: x[:, -1].tanh(), True),
    "chosen": (lambda x: x.where(x > 0, x.exp() ** 2)[:, 2], True),
    "sliced": (lambda x: x[:, -1:], True),
    "twice": (lambda x: x[:, 1] + x[:, 1:][:, 0], False),
    "two positions": (lambda x: x[:, 0] + x[:, 1], False),
    "also whole": (lambda x: (x[:, 0], x), False),
    "a feature": (lambda x: x[..., 0], False),
}


class Classifier(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.head, self.norm = head, nn.LayerNorm(8)
        self.query, self.key, self.value, self.out = (nn.Linear(8, 8) for _ in range(4))

    def forward(self, x):
        batch, length, _ = x.shape
        parts = (layer(x) for layer in (self.query, self.key, self.value))
        heads = (part.view(batch, length, 2, 4).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = self.norm(x + mixed.transpose(1, 2).reshape(batch, length, 8))
        return self.head(x + nn.functional.gelu(self.out(x)))


@pytest.mark.parametrize("name", HEADS)
def test_the_last_block_runs_for_one_token_if_only_that_is_read(name):
    head, narrowed = HEADS[name]
    shape, dims = ["batch", "length", 8], {"batch": 2, "length": 5}
    case = Case(name, "attention", lambda: Classifier(head), [shape], dims=dims)
    graph = case.graph()
    run_passes(graph, [compute_single_positions])
    assert_matches(lambda *inputs: execute(graph, inputs), case, tolerance=1e-5)
    tokens = {}

    def count(value, array):
        if value.producer and value.producer.op == "linear":
            tokens[value.producer.layer] = array.shape[1]

    execute(graph, [np.zeros((2, 5, 8), "float32")], observe=count)
    few = 1 if narrowed else 5
    assert tokens == {"query": few, "key": 5, "value": 5, "out": few}
