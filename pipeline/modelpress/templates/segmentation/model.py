import torch
from torch import nn


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class UNet(nn.Module):
    """A small U-Net. Its input's sides must be multiples of four."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(2)
        self.down1, self.down2 = block(3, width), block(width, 2 * width)
        self.middle = block(2 * width, 4 * width)
        self.up2 = nn.ConvTranspose2d(4 * width, 2 * width, 2, stride=2)
        self.join2 = block(4 * width, 2 * width)
        self.up1 = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.join1 = block(2 * width, width)
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        fine = self.down1(images)
        coarse = self.down2(self.pool(fine))
        x = self.middle(self.pool(coarse))
        x = self.join2(torch.cat([coarse, self.up2(x)], 1))
        return self.head(self.join1(torch.cat([fine, self.up1(x)], 1)))


def build(classes: int = 3, width: int = 16) -> nn.Module:
    """The architecture, as it was trained. The recipe's `weights` are loaded into it."""
    return UNet(classes, width)
