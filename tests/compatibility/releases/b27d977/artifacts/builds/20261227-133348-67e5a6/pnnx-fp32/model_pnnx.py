"""The model of model.pnnx.param. `Model()` takes its weights from model.pnnx.bin."""

import zipfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn


def read(archive, name, shape, dtype):
    data = bytearray(archive.read(name))
    tensor = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return tensor.view(shape)


def restore(archive, name, module):
    for key, tensor in module.state_dict().items():
        if key != "num_batches_tracked":
            tensor.copy_(read(archive, f"{name}.{key}", tensor.shape, tensor.dtype))
    return module


class Model(nn.Module):
    def __init__(self, weights=Path(__file__).with_name("model.pnnx.bin")):
        super().__init__()
        archive = zipfile.ZipFile(weights)
        self.m_0 = restore(archive, '0', nn.Conv2d(bias=True, dilation=(1, 1), groups=1, in_channels=2, kernel_size=(3, 3), out_channels=8, padding=(0, 0), padding_mode='zeros', stride=(1, 1)))
        self.m_2 = nn.ReLU()
        self.m_4 = restore(archive, '4', nn.Linear(bias=True, in_features=32, out_features=6))
        archive.close()
        self.eval()

    def forward(self, v0):
        v1 = self.m_0(v0)
        v2 = self.m_2(v1)
        v3 = torch.flatten(v2, end_dim=-1, start_dim=1)
        v4 = self.m_4(v3)
        return v4
