"""Choosing which units go."""

import numpy as np

from modelpress.api import Array
from modelpress_plugins.compression.prune.channels import Channels, Group


def select(channels: Channels, kept: Array, importance: Array, most_macs: float) -> Array:
    """Drop the units of least importance per MAC saved, a step at a time, down to `most_macs`."""
    kept = kept.copy()
    while (macs := channels.macs(kept)) > most_macs:
        offers = []
        for group in channels.groups:
            if len(units := _next_step(group, kept, importance)):
                kept[units] = False
                # Saving more than is still needed is worth nothing.
                saved = macs - max(channels.macs(kept), most_macs)
                kept[units] = True
                offers.append((importance[units].sum() / max(saved, 1e-9), units))
        if not offers:
            break
        kept[min(offers, key=lambda offer: offer[0])[1]] = False
    return kept


def _next_step(group: Group, kept: Array, importance: Array) -> Array:
    left = group.units[kept[group.units]]
    # A wide group moves by a few percent at a time, or choosing would take long.
    stride = max(1, len(group.units) // 64)
    staying = max(group.fewest, (len(left) - stride) // group.step * group.step)
    return left[np.argsort(importance[left], kind="stable")[: len(left) - staying]]
