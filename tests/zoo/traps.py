"""Models that each broke a published converter or optimizer."""

import torch
from torch import nn

from .case import case


@case("attention_with_weights", "cases", [1, 3, 8, 12])
class TokenAttention(nn.Module):
    """Self-attention over convolution tokens that also returns the attention map."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 16, 4, stride=4)
        self.attention = nn.MultiheadAttention(16, 2)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = self.patches(x).flatten(2).permute(2, 0, 1)
        mixed, weights = self.attention(tokens, tokens, tokens)
        return (tokens + mixed).transpose(0, 1), weights


@case("avg_pool_ceil_include_pad", "cases", [1, 3, 10, 12])
class CeilAverage(nn.Module):
    """Padded average pooling whose last ceil-mode window overhangs the padding."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1)
        self.pool = nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.pool(torch.relu(self.conv(x)))


@case("batch_norm1d_after_conv", "cases", [1, 3, 8, 10])
class EmbeddingHead(nn.Module):
    """Non-affine 1D batch norm on pooled 2D features, with a ReLU in the way of folding."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.norm = nn.BatchNorm1d(8, affine=False)
        self.project = nn.Linear(8, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pooled = self.pool(torch.relu(self.conv(x))).flatten(1)
        return self.project(self.norm(pooled))


@case("conv3d_residual", "cases", [1, 2, 4, 8, 10])
class Volume(nn.Module):
    """3D convolutions with per-axis strides, batch norm and a depthwise residual."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv3d(2, 8, (1, 3, 3), stride=(1, 2, 2), padding=(0, 1, 1))
        self.norm = nn.BatchNorm3d(8)
        self.temporal = nn.Conv3d(8, 8, (3, 1, 1), padding=(1, 0, 0), groups=8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = torch.relu(self.norm(self.stem(x)))
        return torch.relu(self.temporal(x) + x)


@case("conv_broadcast_add", "cases", [1, 3, 8, 10], [1, 3, 1, 1])
class BroadcastAdd(nn.Module):
    """Two inputs; convolution outputs added to both larger and smaller tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Conv2d(3, 8, 3, padding=1)
        self.context = nn.Conv2d(3, 8, 1)
        self.head = nn.Conv2d(8, 8, 1)

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        features = self.image(x)
        features = torch.relu(self.context(y) + features)
        return torch.relu(self.head(features) + features.mean(2, keepdim=True))


@case("conv_output_used_twice", "cases", [1, 3, 8, 10])
class SharedActivation(nn.Module):
    """A convolution read before and after its ReLU, then rectified in place."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.first = nn.Conv2d(8, 8, 3, padding=1)
        self.second = nn.Conv2d(8, 8, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        raw = self.stem(x)
        mixed = self.first(torch.relu(raw)) + raw
        branch = self.second(torch.relu_(mixed))
        return branch + mixed


@case("conv_transpose_grouped", "cases", [1, 3, 6, 7])
class GroupedUpsample(nn.Module):
    """A grouped transposed convolution with output padding, then batch norm."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.up = nn.ConvTranspose2d(8, 12, 3, 2, 1, output_padding=(1, 0), groups=2)
        self.norm = nn.BatchNorm2d(12)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.norm(self.up(self.stem(x))))


@case("data_dependent_branch", "cases", [1, 3, 8, 10], capture="script")
class SignedBranch(nn.Module):
    """A scripted branch chosen by the sign of the input's mean."""

    def __init__(self) -> None:
        super().__init__()
        self.bright = nn.Conv2d(3, 4, 3, padding=1)
        self.dark = nn.Conv2d(3, 4, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if bool(x.mean() > 0):
            return torch.relu(self.bright(x))
        return torch.tanh(self.dark(x))


@case("dict_output", "cases", [1, 3, 8, 10], capture="script")
class NamedHeads(nn.Module):
    """A scripted model that returns its two heads in a dictionary."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.mask = nn.Conv2d(8, 2, 1)
        self.depth = nn.Conv2d(8, 1, 1)

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        x = torch.relu(self.stem(x))
        return {"mask": self.mask(x), "depth": self.depth(x)}


@case("inplace_on_slice", "cases", [1, 3, 8, 10])
class SliceUpdate(nn.Module):
    """An in-place update through a channel slice, read back through its base tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.head = nn.Conv2d(8, 4, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = self.stem(x)
        leading = features[:, :3]
        leading.mul_(4.0)
        return self.head(features)


@case("interpolate_fractional_scale", "cases", [1, 3, 9, 11])
class FractionalResize(nn.Module):
    """Bilinear resizing of odd sizes by 1.5, with and without aligned corners."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.centres = nn.Upsample(scale_factor=1.5, mode="bilinear")
        self.edges = nn.Upsample(scale_factor=1.5, mode="bilinear", align_corners=True)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = self.conv(x)
        return self.centres(x), self.edges(x)


@case("lstm_bidirectional", "cases", [1, 1, 4, 9])
class ColumnReader(nn.Module):
    """A batch-first bidirectional LSTM that reads the columns of a feature map."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 8, (4, 3), padding=(0, 1))
        self.lstm = nn.LSTM(8, 6, batch_first=True, bidirectional=True)
        self.classify = nn.Linear(12, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        columns = torch.relu(self.conv(x)).squeeze(2).transpose(1, 2)
        states, _ = self.lstm(columns)
        return self.classify(states)


@case("reflect_padding_conv", "cases", [1, 3, 10, 12])
class ReflectConv(nn.Module):
    """A convolution with reflect padding that differs between height and width."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, (3, 5), padding=(1, 2), padding_mode="reflect")
        self.norm = nn.BatchNorm2d(8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.norm(self.conv(x)))


@case("same_padding_even_dilated", "cases", [1, 3, 10, 12])
class SamePadding(nn.Module):
    """padding='same' with an even kernel (lopsided padding) and with dilation."""

    def __init__(self) -> None:
        super().__init__()
        self.even = nn.Conv2d(3, 8, (2, 4), padding="same")
        self.dilated = nn.Conv2d(8, 4, 3, padding="same", dilation=2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.dilated(torch.relu(self.even(x)))


@case("scripted_size_unpack", "cases", [1, 3, 6, 8], capture="script")
class ShapeArithmetic(nn.Module):
    """Scripted code that unpacks size() and adds integer lists to build a shape."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = torch.relu(self.conv(x))
        _, channels, height, width = x.size()
        tail = (2, channels // 2, height * width)
        return x.reshape(x.shape[:1] + tail).softmax(2)


@case("split_unbind_unpack", "cases", [1, 3, 8, 10])
class SplitHead(nn.Module):
    """Uneven split and unbind of a five-dimensional head, unpacked into names."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 12, 3, padding=1)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        cells = self.conv(x).view(1, 2, 6, 8, 10).permute(0, 1, 3, 4, 2)
        offset, extent, score = cells.split([3, 2, 1], dim=4)
        width, height = extent.unbind(4)
        return offset * score.sigmoid(), width * height
