import torch
import torchvision


def build() -> torch.nn.Module:
    """The architecture, as it was trained. The recipe's `weights` are loaded into it."""
    return torchvision.models.resnet18(num_classes=2)
