"""Spending a size on the grids that lower the loss most: a multiple-choice knapsack."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modelpress.api import GridSpec

UNITS = 1 << 14
"""The room is counted in this many parts."""


class Choice(NamedTuple):
    spec: GridSpec
    size: int
    loss: float


def best_within(menus: Sequence[Sequence[Choice]], size: int) -> list[Choice]:
    """One choice from each menu, with the least loss in all. The smallest ones must fit."""
    smallest = [min(choice.size for choice in menu) for menu in menus]
    room = size - sum(smallest)
    unit = max(1, math.ceil(room / UNITS))
    lowest = np.zeros(room // unit + 1)
    costs, picks = [], []
    for menu, least in zip(menus, smallest, strict=True):
        costs.append([math.ceil((choice.size - least) / unit) for choice in menu])
        losses = np.full((len(menu), len(lowest)), np.inf)
        for row, choice, cost in zip(losses, menu, costs[-1], strict=True):
            row[cost:] = lowest[: max(0, len(lowest) - cost)] + choice.loss
        picks.append(losses.argmin(0).astype(np.int8))
        lowest = losses.min(0)
    chosen, left = [], len(lowest) - 1
    for menu, cost_of, pick in zip(menus[::-1], costs[::-1], picks[::-1], strict=True):
        chosen.append(menu[pick[left]])
        left -= cost_of[pick[left]]
    return chosen[::-1]
