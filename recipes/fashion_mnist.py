"""A small ResNet for Fashion-MNIST, trained on first use, and the images themselves.

Fashion-MNIST is by Zalando Research (Han Xiao, Kashif Rasul and Roland Vollgraf), MIT licence.
"""

import gzip
import hashlib
import os
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.models.resnet import BasicBlock

from modelpress import InputError

DEBIAN_FOLDER = "/usr/share/datasets/fashion-mnist"
FILE_STEMS = {"train": "train", "test": "t10k"}
MEAN, STD = 0.286, 0.353
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 128, 0.2, 5e-4


def images(split: str = "test", folder: str | None = None) -> TensorDataset:
    """The 60,000 `train` or 10,000 `test` images, normalized, with their labels."""
    root = Path(folder or os.environ.get("FASHION_MNIST") or DEBIAN_FOLDER).expanduser()
    pixels = _read_idx(root / f"{FILE_STEMS[split]}-images-idx3-ubyte", (28, 28))
    labels = _read_idx(root / f"{FILE_STEMS[split]}-labels-idx1-ubyte", ())
    if len(pixels) != len(labels):
        raise InputError(f"{root} has {len(pixels)} {split} images and {len(labels)} labels.")
    normalized = torch.tensor(pixels, dtype=torch.float32).div_(255).sub_(MEAN).div_(STD)
    return TensorDataset(normalized.unsqueeze(1), torch.tensor(labels, dtype=torch.int64))


def resnet(folder: str | None = None, epochs: int = 6) -> nn.Module:
    """The trained model. Its weights are kept under the user's cache folder."""
    pixels, labels = images("train", folder).tensors
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = _untrained()
        key = hashlib.sha256(f"{model}{epochs, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY}".encode())
        key.update(pixels.numpy())
        key.update(labels.numpy())
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "modelpress"
        cache.mkdir(parents=True, exist_ok=True)
        path = cache / f"fashion-resnet-{key.hexdigest()[:16]}.safetensors"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                weights = _trained(_untrained(), pixels, labels, epochs).state_dict()
                partial = path.with_suffix(".partial")
                save_file({name: w.contiguous() for name, w in weights.items()}, partial)
                partial.replace(path)
    model.load_state_dict(load_file(path))
    return model.eval()


def _untrained() -> nn.Module:
    def block(ins: int, outs: int, stride: int = 1) -> nn.Module:
        projection = nn.Sequential(
            nn.Conv2d(ins, outs, 1, stride, bias=False), nn.BatchNorm2d(outs)
        )
        return BasicBlock(ins, outs, stride, None if ins == outs else projection)

    layers = {
        "conv": nn.Conv2d(1, 32, 3, padding=1, bias=False),
        "pool": nn.MaxPool2d(2),
        "bn": nn.BatchNorm2d(32),
        "relu": nn.ReLU(),
        "layer1": nn.Sequential(block(32, 32)),
        "layer2": nn.Sequential(block(32, 64, 2), block(64, 64)),
        "layer3": nn.Sequential(block(64, 128, 2)),
        "avgpool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(128, 10),
    }
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model


def _trained(
    model: nn.Module, pixels: torch.Tensor, labels: torch.Tensor, epochs: int
) -> nn.Module:
    model.to(memory_format=torch.channels_last)
    batches = torch.arange(len(pixels)).tensor_split(max(1, len(pixels) // BATCH_SIZE))
    steps = epochs * len(batches)
    optimizer = torch.optim.SGD(
        model.parameters(), LEARNING_RATE, momentum=0.9, weight_decay=WEIGHT_DECAY, nesterov=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.15 * steps), (1 - step / steps) / 0.85)
    )
    bf16 = torch.cpu._is_avx512_bf16_supported()
    mirrored = torch.rand(len(pixels), 1, 1, 1) < 0.5
    for epoch in range(epochs):
        print(f"training the Fashion-MNIST model: epoch {epoch + 1} of {epochs}", file=sys.stderr)
        order, mirrored = torch.randperm(len(pixels)), ~mirrored
        for batch in batches:
            rows = order[batch]
            inputs = torch.where(mirrored[rows], pixels[rows].flip(3), pixels[rows])
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                loss = nn.functional.cross_entropy(model(inputs), labels[rows], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    return model


def _read_idx(path: Path, item_shape: tuple[int, ...]) -> np.ndarray:
    """An IDX file of bytes, gzipped or not: a magic number, a size per axis, then the data."""
    zipped = path.with_suffix(".gz")
    if not zipped.is_file() and not path.is_file():
        raise InputError(
            f"{zipped} does not exist. Install Debian's dataset-fashion-mnist, or set "
            "FASHION_MNIST to a folder with the four Fashion-MNIST files."
        )
    try:
        content = gzip.decompress(zipped.read_bytes()) if zipped.is_file() else path.read_bytes()
        magic, *shape = np.frombuffer(content, ">u4", 2 + len(item_shape)).tolist()
        if magic != 0x801 + len(item_shape) or tuple(shape[1:]) != item_shape:
            raise ValueError("its header is not that of Fashion-MNIST")
        return np.frombuffer(content, np.uint8, offset=4 * (1 + len(shape))).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        name = zipped if zipped.is_file() else path
        raise InputError(f"cannot read {name}: {error}. Fetch the file again.") from error
