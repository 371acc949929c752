"""Models that choose their places as they run: by masks, boxes, scores or the input's size."""

import torch
import torch.nn.functional as F
from torch import nn

from .case import case


@case("masked_assignment", "cases", [1, 7, 4])
class Patcher(nn.Module):
    """Assignments through masks: a number, whole rows, and values read through the same mask."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.blank = nn.Parameter(torch.randn(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.project(x)
        y[y < -0.5] = 0.0
        y[x[..., 0] > 0.5] = self.blank
        large = y > 0.3
        y[large] = y[large].sqrt()
        return y


@case("roi_align_adaptive", "boxes", [1, 3, 20, 24], [4, 2])
class RegionHead(nn.Module):
    """RoI align with adaptive sampling, on boxes that are tiny or cross the border."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, 2, 1)
        self.register_buffer("sizes", torch.tensor([[0.5, 0.7], [5, 9], [19, 3], [21, 26]]))

    def forward(self, image: torch.Tensor, corners: torch.Tensor) -> torch.Tensor:
        from torchvision.ops import roi_align  # It takes a second, which other cases can save.

        corners = 6 * corners + 6
        boxes = torch.cat([corners, corners + self.sizes], 1)
        return roi_align(self.stem(image), [boxes], (3, 2), 0.5, sampling_ratio=-1, aligned=True)


@case("topk_then_gather", "cases", [1, 3, 12, 12])
class BestPairs(nn.Module):
    """An NMS-free detector that keeps its best 100 pairs of anchor and class."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(3, 7, 3, padding=1)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        boxes, logits = self.head(x).flatten(2).transpose(1, 2).split([4, 3], 2)
        scores, pairs = logits.flatten(1).topk(100)
        anchors = (pairs // 3).unsqueeze(2).expand(-1, -1, 4)
        return boxes.gather(1, anchors), scores.sigmoid(), pairs % 3


# Scripted, since the two tracers write the arithmetic on its sizes differently.
@case(
    "unet_padding_dynamic",
    "cases",
    [1, 3, "height", "width"],
    dims={"height": 8, "width": 12},
    capture="script",
)
class PaddedUNet(nn.Module):
    """A U-Net that pads its upsampled maps to fit the skips, captured where it need not."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.down = nn.Conv2d(4, 8, 3, padding=1)
        self.up = nn.ConvTranspose2d(8, 4, 4, 4)
        self.head = nn.Conv2d(8, 2, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.stem(x).relu()
        x = self.up(self.down(F.max_pool2d(skip, 4)).relu())
        rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
        x = F.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
        return self.head(torch.cat([skip, x], 1))
