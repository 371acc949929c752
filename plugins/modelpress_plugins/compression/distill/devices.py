"""Where to train, and in what precision."""

import torch

from modelpress.api import InputError, torch_internals


def open_device(name: str) -> torch.device:
    found = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if found else 0
    present = ["cpu", *(f"{found.type}:{index}" for index in range(count) if found)]
    if name not in present and f"{name}:0" not in present:
        raise InputError(
            f"distill's device is '{name}', and torch finds only {', '.join(present)} on this "
            "machine. Name one of those, or install a build of torch for that device."
        )
    return torch.device(name)


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch_internals.cpu_has_bf16()
