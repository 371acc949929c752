"""Matrix products, attention, recurrent layers and token inputs."""

import torch
import torch.nn.functional as F
from torch import nn

from .case import add, case

TOKENS = [1, 5, 8]


@case("matrix_products", "attention", TOKENS, [1, 8, 3])
class MatrixProducts(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 6)
        self.left, self.right = nn.Parameter(torch.randn(4, 5)), nn.Parameter(torch.randn(8))

    def forward(self, x, y):
        return (
            self.linear(x),
            self.linear(x[:, None]),
            torch.bmm(x, y),
            x @ x.transpose(1, 2),
            self.left @ x,
            x @ self.right,
        )


@case("einsum", "attention", TOKENS, [1, 8, 3])
def _(x, y):
    return torch.einsum("bld,bdk->bkl", x, y), torch.einsum("bld,bmd->blm", x, x)


@case("scaled_dot_product", "attention", [1, 2, 5, 4], [1, 2, 6, 4], [1, 1, 5, 6])
def _(query, key, bias):
    value = key.flip(3)
    return (
        F.scaled_dot_product_attention(query, key, value),
        F.scaled_dot_product_attention(query, key, value, bias, scale=0.3),
        F.scaled_dot_product_attention(query, key, value, bias >= bias.mean(-1, keepdim=True)),
        F.scaled_dot_product_attention(query, key, value, is_causal=True),
    )


@case("cross_attention", "attention", TOKENS, [1, 7, 6])
class CrossAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = nn.MultiheadAttention(8, 2, batch_first=True)
        self.cross = nn.MultiheadAttention(8, 4, kdim=6, vdim=6, batch_first=True)
        self.register_buffer("future", torch.ones(5, 5).triu(1).bool())
        nn.init.normal_(self.own.in_proj_bias)

    def forward(self, x, memory):
        x = self.own(x, x, x, attn_mask=self.future, need_weights=False)[0]
        return self.cross(x, memory, memory, average_attn_weights=False)


def encoder():
    return nn.Sequential(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        nn.TransformerEncoderLayer(8, 4, 12, activation="gelu", batch_first=True, norm_first=True),
    )


add("transformer_encoder", "attention", encoder, TOKENS)
add("lstm_stacked", "recurrent", lambda: nn.LSTM(8, 6, 2, bidirectional=True), [5, 1, 8])
add("lstm_projected", "recurrent", lambda: nn.LSTM(8, 6, proj_size=3, batch_first=True), TOKENS)
add("gru", "recurrent", lambda: nn.GRU(8, 6, 2, batch_first=True, bidirectional=True), TOKENS)
add("rnn_tanh", "recurrent", lambda: nn.RNN(8, 6, batch_first=True), TOKENS)
add("rnn_relu", "recurrent", lambda: nn.RNN(8, 6, nonlinearity="relu", bias=False), [5, 1, 8])


@case("recurrent_state", "recurrent", TOKENS, [1, 1, 6])
class RecurrentState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(8, 6, batch_first=True), nn.GRU(8, 6, batch_first=True)

    def forward(self, x, state):
        return self.lstm(x, (state, -state)), self.gru(x, state)


@case("recurrent_cells", "recurrent", [1, 3, 8])
class RecurrentCells(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(8, 6), nn.GRUCell(6, 4)

    def forward(self, x):
        first = second = None
        for step in x.unbind(1):
            first = self.lstm(step, first)
            second = self.gru(first[0], second)
        return second


class TextClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(10, 8), nn.Embedding(16, 8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.norm, self.head = nn.LayerNorm(8), nn.Linear(8, 3)

    def forward(self, ids, mask):
        positions = torch.arange(ids.shape[1])
        x = self.words(ids * 3 + positions % 4) + self.positions(positions)
        x = self.norm(x + self.attention(x, x, x, mask == 0, need_weights=False)[0])
        return self.head((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def integers(*shape):
    return {"shape": list(shape), "dtype": "int64"}


add("token_inputs", "inputs", TextClassifier, integers(1, 6), integers(1, 6))
add(
    "dynamic_text",
    "dynamic",
    TextClassifier,
    integers("batch", "length"),
    integers("batch", "length"),
    dims={"batch": 2, "length": 6},
)
add(
    "dynamic_lstm",
    "dynamic",
    lambda: nn.LSTM(8, 6, batch_first=True, bidirectional=True),
    ["batch", "length", 8],
    dims={"batch": 2, "length": 5},
)


@case("integer_arithmetic", "inputs", integers(1, 7), [1, 7])
def _(flags, x):
    n = flags * 7 - torch.arange(7)
    return n // 3, n % 3, torch.div(n, 3, rounding_mode="trunc"), n / 2, n * x, (3 * x).long()
