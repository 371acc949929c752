"""The `mkldnn` stage: the passes, in their order."""

from collections.abc import Callable
from functools import partial

from modelpress.api import (
    Context,
    Graph,
    InputError,
    Node,
    Written,
    avoid_slow_int8,
    check_integer_weights,
    compute_in_float,
    compute_single_positions,
    dequantize_weights,
    int8_kernel_objection,
    place_quantizers,
    remove_dead_code,
    run_passes,
    save_graph,
    scheme_refusal,
)
from modelpress_plugins.targets.mkldnn import FORMAT, LATEST_FORMAT, MkldnnOptions
from modelpress_plugins.targets.mkldnn.algorithm_selection import choose_algorithms
from modelpress_plugins.targets.mkldnn.dialect import STORED_WEIGHT
from modelpress_plugins.targets.mkldnn.passes import broadcasts, int8
from modelpress_plugins.targets.mkldnn.passes.bf16 import place_roundings
from modelpress_plugins.targets.mkldnn.passes.chains import site_of
from modelpress_plugins.targets.mkldnn.passes.conversions import absorb_conversions, split_roundings
from modelpress_plugins.targets.mkldnn.passes.fusion import fuse_post_ops
from modelpress_plugins.targets.mkldnn.passes.in_place import accumulate_in_place
from modelpress_plugins.targets.mkldnn.passes.layouts import insert_reorders
from modelpress_plugins.targets.mkldnn.passes.masks import share_masks
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes
from modelpress_plugins.targets.mkldnn.passes.pooling import average_by_convolution
from modelpress_plugins.targets.mkldnn.passes.prepack import insert_prepacks, name_weights
from modelpress_plugins.targets.mkldnn.passes.slow_layers import slower_in_int8
from modelpress_plugins.targets.mkldnn.passes.smoothing_factors import absorb_gains
from modelpress_plugins.targets.mkldnn.runtime import onednn
from modelpress_plugins.targets.mkldnn.stored_weights import StoredForms, store_integers


def run(graph: Graph, options: MkldnnOptions, context: Context) -> Written:
    precision = options.precision or ("fp32" if graph.scheme is None else "int8")
    if precision == "int8":
        _choose_int8_layers(graph, options, context)
    if warning := onednn.unfused_warning(precision):
        context.warn(warning)
    run_passes(graph, [compute_single_positions])
    sizes = Sizes(graph)
    given = frozenset(value.name for node in graph.walk() for value in node.outputs)
    roundings: dict[str, list[Callable[[Graph], bool]]] = {
        "bf16": [partial(place_roundings, sizes=sizes)],
        "int8": [*_int8_roundings(graph, sizes), dequantize_weights],
    }

    # These keep the graph canonical, so that it simulates the build and shares no fault with it.
    run_passes(
        graph,
        [
            partial(broadcasts.undo_broadcasts, sizes=sizes),
            share_masks,
            remove_dead_code,  # An unread `expand` would count as a reader of its source.
            broadcasts.align_constant_ranks,
            *roundings.get(precision, []),
            sizes.extend,
        ],
    )
    fused = graph.copy()
    stored = StoredForms(fused)
    run_passes(
        fused,
        [
            partial(insert_prepacks, precision=precision, sizes=sizes, stored=stored),
            partial(fuse_post_ops, sizes=sizes),
            partial(split_roundings, given=given),
            absorb_gains,
            remove_dead_code,  # An unread product would count as a reader of its source.
            absorb_conversions,  # After fusion, which brings each run next to its rounding.
            remove_dead_code,
            sizes.extend,
            partial(choose_algorithms, sizes=sizes, options=options, context=context),
            partial(insert_reorders, sizes=sizes),  # The algorithm decides the layout.
            accumulate_in_place,  # Last: it rests on who reads what, and when.
            *([partial(store_integers, stored=stored)] if precision == "int8" else []),
            drop_calibration,
            name_weights,
        ],
    )
    save_graph(fused, context.folder)
    bits = [value.quantized.bits for value in graph.constants() if value.quantized]
    is_int4 = precision == "int8" and min(bits, default=8) <= 4
    return Written("mkldnn", "int4" if is_int4 else precision, graph, {"format": _format(fused)})


def _choose_int8_layers(graph: Graph, options: MkldnnOptions, context: Context) -> None:
    """Refuse what cannot be built, and mark the quantized layers that are to compute in float."""
    if (scheme := graph.scheme) is None:
        raise InputError(
            "an int8 mkldnn build needs a quantized graph. Name a quantize stage with `from`."
        )
    if refusal := scheme_refusal(graph, "mkldnn", int8.takes, int8.NEEDS):
        raise InputError(refusal)
    in_float = [
        node
        for node in graph.walk()
        if scheme.activations is None or (scheme.dynamic and node.op != "linear")
    ]
    check_integer_weights(
        graph, "mkldnn", lambda node: None if node in in_float else _objection(node, scheme.static)
    )
    compute_in_float(graph, in_float)
    if slower := avoid_slow_int8(graph, options, slower_in_int8):
        context.facts["faster_in_float"] = slower


def _int8_roundings(graph: Graph, sizes: Sizes) -> list[Callable[[Graph], bool]]:
    if graph.scheme and graph.scheme.static:
        return [average_by_convolution, partial(round_to_uint8, sizes=sizes)]
    return [int8.round_rows]


def _format(graph: Graph) -> int:
    is_newer = any(node.op == STORED_WEIGHT or "output_gains" in node.args for node in graph.walk())
    return LATEST_FORMAT if is_newer else FORMAT


def round_to_uint8(graph: Graph, sizes: Sizes) -> bool:
    return place_quantizers(graph, int8.kernels(graph, sizes))


def _objection(node: Node, calibrated: bool) -> str | None:
    if site_of(node, "int8") is None:
        return "its int8 kernels need float32 data and a constant bias for each channel"
    return int8_kernel_objection(node, calibrated)


def drop_calibration(graph: Graph) -> bool:
    """Keep only the ranges of uint8 values, by which `probe` reads them."""
    made = [value for node in graph.walk() for value in node.outputs]
    for value in [*graph.inputs, *graph.constants(), *made]:
        value.quantized = None
        if value.dtype != "uint8":
            value.range = None
    return True
