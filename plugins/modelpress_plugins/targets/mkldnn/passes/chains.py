"""Finding the layers that oneDNN runs, and the ops after each that it can take along."""

import logging
from typing import NamedTuple

import torch

from modelpress.api import Graph, Node, Value, is_quantized
from modelpress_plugins.targets.mkldnn import rules
from modelpress_plugins.targets.mkldnn.dialect import RUN, layer_args
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes, Tensors
from modelpress_plugins.targets.mkldnn.post_ops import AFTER_BINARY, POST_OPS, Site, binary_filter

log = logging.getLogger(__name__)


class Chain(NamedTuple):
    """activation(binary(layer, other)), of which the last three may be missing."""

    layer: Node
    site: Site
    binary: Node | None = None
    operand: str = ""
    """The argument of `binary` that is `other`."""
    activation: Node | None = None

    @property
    def last(self) -> Node:
        return self.activation or self.binary or self.layer

    @property
    def other(self) -> Value | None:
        return self.binary[self.operand] if self.binary else None


def site_of(node: Node, precision: str) -> Site | None:
    """What kind of layer the node is in a build of that precision, if it can be prepacked."""
    args = layer_args(node)
    if node.op == RUN:
        precision = args["precision"]
    elif node.op not in ("convolution", "linear") or not _can_prepack(node):
        return None
    elif precision == "int8" and not (is_quantized(node) and node["input"].range):
        precision = "fp32"
    convolution = "transposed" if args.get("transposed") else "convolution"
    kind = convolution if "stride" in args else "linear"
    return Site(kind, precision, node.output.rank, args.get("groups", 1))


def _can_prepack(node: Node) -> bool:
    parameters = [value for value in (node["weight"], node["bias"]) if value is not None]
    if any(value.data is None or not value.data.size for value in parameters):
        log.debug("'%s' is not prepacked: its weights are computed or empty", node.layer)
        return False
    if rules.data_type(getattr(torch, node["weight"].dtype)) != "f32":
        log.debug("'%s' is not prepacked: it is %s", node.layer, node["weight"].dtype)
        return False
    channels = node.output.shape[-1:] if node.op == "linear" else node.output.shape[1:2]
    return node["bias"] is None or node["bias"].shape == channels


def find_chains(graph: Graph, precision: str, sizes: Sizes) -> list[Chain]:
    """Every layer's chain, last first. A sum of two layers goes to the later one."""
    tensors = Tensors(graph, sizes)
    chains: list[Chain] = []
    taken: set[Node | None] = set()
    for node in reversed(list(graph.walk())):
        if (site := site_of(node, precision)) is not None:
            chain = Chain(node, site)
            if _follower(node) not in taken:
                chain = _with_activation(_with_binary(chain, tensors))
            taken.add(chain.binary or node)
            chains.append(chain)
    return chains


def _follower(node: Node) -> Node | None:
    user = node.output.sole_user
    return user if user is not None and user.block is node.block else None


def _with_binary(chain: Chain, tensors: Tensors) -> Chain:
    node = _follower(chain.layer)
    if node is None or node.op not in AFTER_BINARY:
        return chain
    operand = "other" if node["input"] is chain.layer.output else "input"
    # An operand that lies otherwise is reordered, so only its sizes and dtype can refuse.
    channels_last = chain.site.kind != "linear"
    result, other = (tensors.dense(v, channels_last) for v in (chain.layer.output, node[operand]))
    if not rules.binary_valid(result, other):
        return _declined(chain, node, "oneDNN does not take such an operand")
    if reason := binary_filter(chain.site, node.op, result.shape, other.shape):
        return _declined(chain, node, reason)
    return chain._replace(binary=node, operand=operand)


def _with_activation(chain: Chain) -> Chain:
    node = _follower(chain.last)
    if node is None or node.op not in POST_OPS:
        return chain
    post_op = POST_OPS[node.op]
    reason = post_op.filter(chain.site, *(node[name] for name in post_op.arguments))
    if chain.binary and node.op not in AFTER_BINARY[chain.binary.op]:
        reason = f"it cannot follow {chain.binary.op}"
    return _declined(chain, node, reason) if reason else chain._replace(activation=node)


def _declined(chain: Chain, node: Node, reason: str) -> Chain:
    log.debug("%s is not fused with '%s': %s", node.op, chain.layer.layer, reason)
    return chain
