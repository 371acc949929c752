"""The `prune` stage."""

from modelpress.api import Context, Graph, InputError, count_macs, exact_float32
from modelpress_plugins.compression.prune import PruneOptions
from modelpress_plugins.compression.prune.blocks import without_blocks
from modelpress_plugins.compression.prune.budgeted import within_budget
from modelpress_plugins.compression.prune.job import Job


def run(graph: Graph, options: PruneOptions, context: Context) -> Graph:
    if graph.scheme is not None:
        raise InputError(
            "prune was given a quantized graph. Put it before quantize, or name a float graph "
            "with `from`."
        )
    job = Job(graph, options, context)
    goal = job.goal()
    with exact_float32(job.device):
        removed = job.blocks_to_remove(goal)
        if options.bounds:
            pruned, removed = within_budget(job, removed)
        else:
            pruned = job.narrowed(without_blocks(graph, removed) if removed else graph, goal)
    macs = count_macs(graph), count_macs(pruned)
    if macs[0] == macs[1]:
        cause = (
            "the budget allows no step" if options.bounds else "the graph meets the goal as it is"
        )
        context.warn(f"{cause}, so nothing was pruned.")
        return graph
    pruned.lossy = True
    context.facts |= {
        "macs": f"{macs[0]:,} to {macs[1]:,}",
        "removed_blocks": [block.name for block in removed],
        "channels": _narrowed_layers(graph, pruned),
        **(goal.facts if goal else {}),
    }
    if not job.fitting:
        context.warn(
            "without calibration samples, channels are chosen by their weights alone and "
            "nothing is refitted. Add `data` to lose less accuracy."
        )
    return pruned


def _narrowed_layers(graph: Graph, pruned: Graph) -> list[str]:
    def widths(of: Graph) -> dict[tuple[str, str], object]:
        axes = {"convolution": 1, "linear": -1}
        nodes = [node for node in of.nodes if node.op in axes]
        return {(n.layer, n.output.name): n.output.shape[axes[n.op]] for n in nodes}

    old = widths(graph)
    return [f"{k[0]} {old[k]} to {new}" for k, new in widths(pruned).items() if new != old[k]]
