"""The order of the passes."""

from modelpress.api import Context, Graph, Options, remove_dead_code, run_passes
from modelpress_plugins.compression.simplify.batch_norms import (
    fold_batch_norm,
    fold_frozen_batch_norm,
)
from modelpress_plugins.compression.simplify.branches import prune_branch_outputs
from modelpress_plugins.compression.simplify.constants import fold_constants
from modelpress_plugins.compression.simplify.duplicates import merge_duplicates, merge_weights
from modelpress_plugins.compression.simplify.linears import absorb_bias, matmul_to_linear
from modelpress_plugins.compression.simplify.no_ops import remove_no_ops
from modelpress_plugins.compression.simplify.rearrangements import (
    merge_permutes,
    merge_reshapes,
    write_out_sizes,
)
from modelpress_plugins.compression.simplify.round_trips import (
    overwritten_scatter,
    slice_of_scatter,
    split_of_cat,
)

PASSES = (
    # First, so that nothing is computed for an output that is never read.
    prune_branch_outputs,
    remove_dead_code,
    # Before folding, which would turn a shared weight's transpose into a second weight.
    matmul_to_linear,
    # The folds below need weights and statistics that are constants.
    fold_constants,
    split_of_cat,
    slice_of_scatter,
    overwritten_scatter,
    # After the round trips, which may lie between two rearrangements.
    merge_reshapes,
    merge_permutes,
    # After the merges, whose results may be the identity.
    remove_no_ops,
    # Before batch norms, so that one can follow a matmul and its bias.
    absorb_bias,
    # Before duplicates are merged, which gives a convolution more users.
    fold_batch_norm,
    fold_frozen_batch_norm,
    write_out_sizes,
    # Last, as the passes above give equal nodes the same spelling.
    merge_weights,
    merge_duplicates,
    remove_dead_code,
)


def run(graph: Graph, options: Options, context: Context) -> Graph:
    # Each pass takes nodes away or moves them to one spelling, so this ends.
    while run_passes(graph, PASSES):
        pass
    return graph
