"""Random changes to images. The teacher answers for the changed ones, so no label need fit."""

from collections.abc import Collection

import numpy as np
import torch
from torch.nn import functional

SHIFT = 1 / 14
"""The farthest shift, as a share of the side: two pixels of 28."""

SMALLEST_CROP = 0.35
"""As a share of the area."""


def is_image(tensor: torch.Tensor) -> bool:
    return tensor.ndim == 4 and tensor.is_floating_point()


def moved(images: torch.Tensor, kinds: Collection[str], rng: np.random.Generator) -> torch.Tensor:
    """Flip, shift and crop each image in its own way, with one resampling."""
    count, sides = len(images), np.array(images.shape[:1:-1])
    scale, offset = np.ones((count, 2)), np.zeros((count, 2))
    if "crop" in kinds:
        area = rng.uniform(SMALLEST_CROP, 1, (count, 1))
        aspect = rng.uniform(0.75, 1.33, (count, 1))
        scale = np.sqrt(area * aspect ** [1, -1]).clip(max=1)
        offset += rng.uniform(-1, 1, (count, 2)) * (1 - scale)
    if "shift" in kinds:
        offset += 2 * np.rint(rng.uniform(-1, 1, (count, 2)) * np.ceil(SHIFT * sides)) / sides
    if "flip" in kinds:
        scale[:, 0] *= rng.choice([-1, 1], count)
    matrices = np.concatenate([scale[:, :, None] * np.eye(2), offset[:, :, None]], axis=2)
    grid = functional.affine_grid(
        torch.from_numpy(matrices).to(images), list(images.shape), align_corners=False
    )
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def mixed(
    images: torch.Tensor, others: torch.Tensor, share: float, patch: bool, rng: np.random.Generator
) -> torch.Tensor:
    """Give `share` of each image to another: as a rectangle (CutMix), or blended in (mixup)."""
    if not patch:
        return images.lerp(others, share)
    box: list[slice] = [slice(None), slice(None)]
    for side in images.shape[2:]:
        length = round(side * share**0.5)
        start = int(rng.integers(side - length + 1))
        box.append(slice(start, start + length))
    images = images.clone()
    images[tuple(box)] = others[tuple(box)]
    return images
