"""The order of the passes."""

from modelpress.api import Context, Graph, Options, densify_masked_ops, remove_dead_code, run_passes
from modelpress_plugins.compression.simplify import (
    batch_norms,
    branches,
    constants,
    duplicates,
    linears,
    no_ops,
    rearrangements,
    round_trips,
)

PASSES = (
    # First, so that nothing is computed for an output that is never read.
    branches.prune_branch_outputs,
    remove_dead_code,
    # Before folding, which would turn a shared weight's transpose into a second weight.
    linears.matmul_to_linear,
    # The folds below need weights and statistics that are constants.
    constants.fold_constants,
    constants.resize_of_full,
    round_trips.split_of_cat,
    round_trips.slice_of_scatter,
    round_trips.overwritten_scatter,
    # After the round trips, which may lie between two rearrangements.
    rearrangements.merge_reshapes,
    rearrangements.merge_permutes,
    # After the merges, whose results may be the identity.
    no_ops.remove_no_ops,
    # Before batch norms, so that one can follow a matmul and its bias.
    linears.absorb_bias,
    # Before duplicates are merged, which gives a convolution more users.
    batch_norms.fold_batch_norm,
    batch_norms.fold_frozen_batch_norm,
    rearrangements.write_out_sizes,
    # Late, as the passes above give equal nodes the same spelling.
    duplicates.merge_weights,
    duplicates.merge_duplicates,
    # After the merge, by which `y[y > 0] = f(y[y > 0])` has one mask.
    densify_masked_ops,
    remove_dead_code,
)


def run(graph: Graph, options: Options, context: Context) -> Graph:
    # Each pass takes nodes away, a `nonzero` at least, or moves them to one spelling, so this ends.
    while run_passes(graph, PASSES):
        pass
    return graph
