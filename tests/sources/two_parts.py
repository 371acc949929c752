"""A plugin: an encoder, and a decoder with a key-value cache."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

from modelpress.api import AbstractModel, Model, ModelOptions, ModelSource, TensorSpec, hookimpl

WIDTH, WORDS = 8, 11


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.key, self.value = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, token, memory, keys, values):
        x = self.embed(token)
        keys, values = torch.cat([keys, self.key(x)], 1), torch.cat([values, self.value(x)], 1)
        x = x + attend(x, keys, values)
        return self.head(x + attend(x, memory, memory)), keys, values

    def without_cache(self, tokens, memory):
        x = self.embed(tokens)
        x = x + attend(x, self.key(x), self.value(x), is_causal=True)
        return self.head(x + attend(x, memory, memory))


class Transcriber(AbstractModel):
    """From features and the tokens so far to the scores of each next token."""

    def __init__(self):
        features = TensorSpec(name="features", shape=(1, "frames", 4))
        self.inputs = [features, TensorSpec(name="tokens", shape=(1, "length"), dtype="int64")]
        step = [
            TensorSpec(name="token", shape=(1, 1), dtype="int64"),
            TensorSpec(name="memory", shape=(1, "frames", WIDTH)),
            *(TensorSpec(name=name, shape=(1, "past", WIDTH)) for name in ("keys", "values")),
        ]
        self.parts = {
            "encoder": Model(nn.Sequential(nn.Linear(4, WIDTH), nn.Tanh()).eval(), [features]),
            "decoder": Model(Decoder().eval(), step, state={"keys": 1, "values": 2}),
        }

    def run(self, inputs):
        features, tokens = map(torch.tensor, inputs)
        encoder, decoder = (part.module for part in self.parts.values())
        with torch.no_grad():
            return [np.array(decoder.without_cache(tokens, encoder(features)).numpy())]

    def weights_digest(self):
        return "".join(part.weights_digest() for part in self.parts.values())


def load(options):
    return Transcriber()


@hookimpl
def modelpress_model_sources():
    return [ModelSource(name="two-parts", load="two_parts:load", options=ModelOptions)]
