"""Rounding weights to integers, with one scale per output channel or per group of inputs.

Without VNNI, x86 kernels add two uint8 x int8 products in 16 bits, which saturates. The two are
those of input channels 2k and 2k + 1, so weights are *pair-safe* if each such pair's magnitudes
sum to at most 128: 255 * 128 < 2 ** 15. With an odd number of input channels the pairing depends
on the runtime, and every weight stays within 64.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from modelpress.api import Array, GridSpec, QuantizedWeight, Value
from modelpress_plugins.compression.quantize.linear_algebra import factor_in_place

LARGEST = 127
PAIR_SUM = 128

DAMPING = 0.02
"""The share of the mean variance added to each input, for directions that few samples show."""

_BLOCK = 128


def round_nearest(weight: Array, pair_safe: bool) -> QuantizedWeight:
    magnitudes = np.abs(weight.astype(np.float64))
    if not pair_safe:
        scale = _per_channel_max(magnitudes) / LARGEST
    elif weight.shape[1] % 2:
        scale = _per_channel_max(magnitudes) / (PAIR_SUM // 2)
    else:
        # Rounding adds at most a half to each of a pair, which leaves their sum within 128.
        scale = _per_channel_max(magnitudes[:, 0::2] + magnitudes[:, 1::2]) / LARGEST
    return _on_grid(weight, scale, 8)


def round_for_storage(weight: Array, axis: int) -> QuantizedWeight:
    """For a layer that computes in float, with a scale for each index of `axis`."""
    rounded = round_nearest(weight.swapaxes(0, axis), pair_safe=False)
    integers = np.ascontiguousarray(rounded.integers.swapaxes(0, axis))
    return replace(rounded, integers=integers, axis=axis, storage_only=True)


def round_table(weight: Value) -> QuantizedWeight:
    """An embedding table or a transposed convolution's filters: 8 bits, whatever the scheme."""
    assert weight.data is not None
    transposed = [node for node in weight.users if node.args.get("transposed")]
    # A transposed convolution's output channels are the second axis.
    is_plain = transposed == weight.users and all(node["groups"] == 1 for node in transposed)
    return round_for_storage(weight.data, axis=int(is_plain))


def round_in_groups(weight: Array, spec: GridSpec) -> QuantizedWeight:
    """With a scale for each `group_size` inputs of a row, or for the row if they do not divide."""
    rows, width = len(weight), weight[0].size
    size = spec.group_size if spec.group_size and width % spec.group_size == 0 else width
    groups = weight.reshape(rows, width) if size == width else weight.reshape(rows, -1, size)
    least, most = groups.min(-1, initial=0), groups.max(-1, initial=0)
    if not spec.symmetric:
        return _on_grid(weight, (most - least) / (2**spec.bits - 1), spec.bits, least)
    low, high = spec.bounds
    # The half step beyond each end rounds to that end, and is as good as any other.
    return _on_grid(weight, np.maximum(most / (high + 0.5), least / (low - 0.5)), spec.bits)


def _on_grid(weight: Array, scale: Array, bits: int, least: Array | None = None) -> QuantizedWeight:
    """With `least`, zero points put the lowest integer there."""
    # A dead channel gets a small but ordinary step: runtimes divide its bias by it.
    scale = np.maximum(scale, scale.max() * 2.0**-14 or 1.0).astype(np.float32)
    zeros = None if least is None else (np.rint(-least / scale) - 2 ** (bits - 1)).astype(np.int8)
    grid = QuantizedWeight(np.empty(weight.shape, np.int8), scale, bits=bits, zero_point=zeros)
    integers = np.rint(weight / grid.steps()) + grid.offsets()
    return replace(grid, integers=integers.clip(*grid.bounds).astype(np.int8))


class Feedback(NamedTuple):
    """What compensated rounding needs of a covariance H = L Lᵀ."""

    order: torch.Tensor
    """The columns, from the quietest input to the loudest."""
    shares: Array
    """L_ij / L_jj at [group, j, i] for i > j, in that order."""
    variances: torch.Tensor
    """H_jj, in the columns' own order."""
    pivots: torch.Tensor
    """L_jj², likewise: what a column's squared error costs once the later ones have answered it."""


def feedback_of(covariance: torch.Tensor) -> Feedback | None:
    """None if the covariance, which this damps in place, cannot be factored."""
    variances = covariance.diagonal(dim1=1, dim2=2)
    order = torch.argsort(variances.sum(0), stable=True)
    level = variances.mean(1, keepdim=True)
    variances += torch.where(level > 0, DAMPING * level, 1.0)
    factor = torch.from_numpy(covariance.numpy().take(order, axis=1).take(order, axis=2))
    if not factor_in_place(factor):
        return None
    roots = factor.diagonal(dim1=1, dim2=2).clone()
    shares = factor.div_(roots.unsqueeze(1)).mT.numpy()
    return Feedback(order, shares, variances.clone(), roots.square()[:, order.argsort()])


def round_with_feedback(
    weight: Array, nearest: QuantizedWeight, factored: Feedback, pair_safe: bool = False
) -> QuantizedWeight:
    """Round on the grid of `nearest` so that the layer's output, not each weight, moves least.

    With the error E = W - Q and the input covariance H = L Lᵀ, the output's squared error is
    |E L|². Column j of E L holds only the columns j and later of E. So, going from the last column
    to the first, Q_j = round(W_j + sum over i > j of E_i L_ij / L_jj) cancels what the columns
    before it left (Babai's nearest plane, which GPTQ is too). The loudest inputs go first.
    """
    order, feedback = factored.order, factored.shares
    groups, width, _ = feedback.shape

    def by_column(array: Array) -> Array:
        """(groups, column, row), so that one column is contiguous."""
        rows = np.broadcast_to(array, weight.shape).reshape(groups, -1, width)
        columns = rows.transpose(0, 2, 1)[:, order.numpy()]
        return np.ascontiguousarray(columns, dtype=np.float32)

    exact, steps = by_column(weight), by_column(nearest.steps())
    zeros = None if nearest.zero_point is None else by_column(nearest.offsets())
    # Starting from the nearest integers reserves each partner's share of the pair's sum.
    integers, error = by_column(nearest.integers), np.zeros_like(exact)
    position = np.argsort(order.numpy())
    paired = pair_safe and weight.shape[1] % 2 == 0
    partners = position[_partners(weight.shape)[order.numpy()]]
    low, high = (-PAIR_SUM // 2, PAIR_SUM // 2) if pair_safe else nearest.bounds
    for end in range(width, 0, -_BLOCK):
        start = max(0, end - _BLOCK)
        carried = torch.from_numpy(feedback[:, start:end, end:]) @ torch.from_numpy(error[:, end:])
        wanted = exact[:, start:end] + carried.numpy()
        near = np.ascontiguousarray(feedback[:, start:end, None, start:end])
        for j in reversed(range(start, end)):
            pushed = (near[:, j - start, :, j - start + 1 :] @ error[:, j + 1 : end])[:, 0]
            if paired:
                high = np.minimum(LARGEST, PAIR_SUM - np.abs(integers[:, partners[j]]))
                low = -high
            zero = 0 if zeros is None else zeros[:, j]
            unclipped = np.rint((wanted[:, j - start] + pushed) / steps[:, j]) + zero
            integers[:, j] = unclipped.clip(low, high)
            error[:, j] = exact[:, j] - (integers[:, j] - zero) * steps[:, j]
    restored = integers[:, position].transpose(0, 2, 1).reshape(weight.shape)
    return replace(nearest, integers=np.ascontiguousarray(restored, dtype=np.int8))


def _per_channel_max(array: Array) -> Array:
    return array.reshape(len(array), -1).max(1)


def _partners(shape: tuple[int, ...]) -> Array:
    """For each column of a flattened filter, that of the paired channel at the same tap."""
    columns = np.arange(np.prod(shape[1:])).reshape(shape[1], -1)
    return columns[np.minimum(np.arange(shape[1]) ^ 1, shape[1] - 1)].ravel()
