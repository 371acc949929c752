"""An encoder that runs once, and a decoder with a cache, from a generating model's one graph."""

import itertools
from dataclasses import dataclass

import numpy as np

from modelpress.errors import StageError
from modelpress.ir.graph import Graph, Value
from modelpress.ops.executor import execute
from modelpress.ops.registry import ops_tagged
from modelpress.ops.verify import verify
from modelpress.passes.cache.copying import Copier, made_up_given
from modelpress.passes.cache.decoder import CachedAttention, DecoderWriter
from modelpress.passes.cache.dependence import Dependence, NoCache, On
from modelpress.passes.dead_code import remove_dead_code
from modelpress.passes.patterns import Declined
from modelpress.serving.decoding import Decoding

_TRIED_ENDS = (3, 4, 6)
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class CachedParts:
    """Graphs of canonical ops for one sequence. Their weights are the whole graph's."""

    encoder: Graph | None
    """From the inputs other than the tokens to all that steps read of them, such as the keys of
    cross-attention. None if the model has no such input."""
    decoder: Graph
    """It takes `input_ids` [1, new], an `attention_mask` [1, total] of which only the length is
    read, the encoder's outputs, and `past_key_values.N.key` and `.value` for each layer. It gives
    the last position's `logits` [1, 1, vocabulary], and `present.N.key` and `.value`."""
    layers: list[CachedAttention]
    """The decoder's layers of self-attention, in order."""
    start: Value
    """In the decoder, the position of the first new token. Slices from it cut what is computed for
    the whole sequence, such as a table of rotations, to the new tokens."""


def cached_parts(graph: Graph, decoding: Decoding) -> CachedParts | Declined:
    """The parts, or why there are none. They are tried against the graph first."""
    try:
        _try_out(_without_rounding(graph), decoding)
        return _split(Dependence(graph, decoding), decoding.context)
    except NoCache as reason:
        return Declined(str(reason))


def _split(on: Dependence, context: int) -> CachedParts:
    encoded, encoder = _read_by_steps(on), None
    if on.given:
        encoder = Graph()
        encoder.scheme, encoder.portable = on.graph.scheme, on.graph.portable
        copy = Copier(on, encoder)
        for value in on.given:
            copy.add_input(value)
    writer = DecoderWriter(on, context)
    writer.write(encoded)
    decoder = writer.graph
    inputs = zip(encoded, decoder.inputs[2:], strict=False)
    read = {value: input for value, input in inputs if input.users}
    decoder.inputs[2 : 2 + len(encoded)] = read.values()
    if encoder:
        encoder.outputs = list(map(copy, read))
        encoder.output_names = [input.name for input in read.values()]
        verify(encoder)
    verify(decoder)
    return CachedParts(encoder, decoder, writer.layers, writer.start)


def _read_by_steps(on: Dependence) -> list[Value]:
    """The values that depend only on the given inputs, and that others read."""
    changing = On.TOKENS | On.LENGTH
    readers = (node for node in on.graph.nodes if on[node.outputs[0]] & changing)
    return list(dict.fromkeys(x for node in readers for x in node.inputs if on[x] == On.GIVEN))


def _without_rounding(graph: Graph) -> Graph:
    """Another order of summation can tip a quantizer, which would hide or feign a fault."""
    exact = graph.copy()
    for node in exact.nodes:
        if node.op in ops_tagged("rounding"):
            node.output.replace_uses(node["input"])
    remove_dead_code(exact)
    return exact


def _try_out(graph: Graph, decoding: Decoding) -> None:
    """Layers that mix tokens outside attention, as convolutions do, would give other logits."""
    on = Dependence(graph, decoding)
    ends = [end for end in _TRIED_ENDS if end <= decoding.context]
    vocabulary = graph.captured_shape(graph.outputs[0].shape)[-1]
    tokens = np.random.default_rng(0).integers(0, vocabulary, ends[-1]).astype(on.tokens.dtype)
    given, specs = made_up_given(on), [value.spec for value in graph.inputs]
    try:
        expected = execute(graph, decoding.inputs_for(specs, given, tokens.tolist()))[0][0]
        parts = _split(on, decoding.context)
        encoded = execute(parts.encoder, given) if parts.encoder else []
        empty = (value for layer in parts.layers for value in layer.past)
        cache = [
            np.zeros([d if isinstance(d, int) else 0 for d in v.shape], v.dtype) for v in empty
        ]
        for start, end in itertools.pairwise([0, *ends]):
            step = [tokens[None, start:end], np.ones((1, end), np.int64), *encoded, *cache]
            logits, *cache = execute(parts.decoder, step)
            error = np.abs(logits.ravel() - expected[end - 1]).max()
            if not error <= _TOLERANCE * np.abs(expected).max():
                raise NoCache("it carries more than keys and values from token to token")
    except StageError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise NoCache(f"its layers cannot run on the new tokens alone ({cause})") from error
