"""Fusing each layer with its chain of post-ops."""

from modelpress.api import Graph, Node
from modelpress_plugins.targets.mkldnn.dialect import RUN
from modelpress_plugins.targets.mkldnn.passes.chains import find_chains
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes
from modelpress_plugins.targets.mkldnn.post_ops import POST_OPS


def fuse_post_ops(graph: Graph, sizes: Sizes) -> bool:
    """The fused run stands where the chain ended, since only there is `other` sure to be ready."""
    chains = [
        chain
        for chain in find_chains(graph, "fp32", sizes)
        if chain.layer.op == RUN and chain.last is not chain.layer
    ]
    for chain in chains:
        args, last = dict(chain.layer.args), chain.last
        if chain.binary:
            args |= {"binary": chain.binary.op, "other": chain.other}
        if activation := chain.activation:
            arguments = [activation[name] for name in POST_OPS[activation.op].arguments]
            args |= {"post_op": activation.op, "post_op_arguments": arguments}
        assert last.block is not None
        last.block.insert(Node(RUN, args, last.outputs, scope=chain.layer.scope), last)
        for node in filter(None, (chain.activation, chain.binary, chain.layer)):
            node.remove()
    return bool(chains)
