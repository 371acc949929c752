"""Putting together what exporters take apart, so that the graph is the one that PyTorch gives."""

from modelpress_plugins.importers.onnx.recovery import (
    activations,
    attention,
    empty_tensors,
    layers,
    norms,
    rearrangements,
)

PASSES = (
    empty_tensors.fold_empty_tensors,
    # Early, as the patterns below and those of `simplify` look for a constant on the right.
    layers.put_constants_right,
    layers.inverse_root,
    layers.convolution_bias,
    norms.layer_norm,
    norms.group_norm,
    norms.norm_weight,
    norms.norm_bias,
    # Before the products, of which hard swish has it as a factor.
    activations.hard_sigmoid,
    activations.gated_activation,
    # After the norms, which are made of means.
    layers.global_pool,
    # Before reshapes merge, which would hide the pattern.
    rearrangements.transpose_between_reshapes,
    attention.attention,
    # Last, as attention transposes its keys back.
    rearrangements.merge_permutes,
    rearrangements.merge_reshapes,
    rearrangements.split_from_slices,
)
