"""Computing on a device other than the CPU. Importing this does not load torch."""

import contextlib
from collections.abc import Iterator
from typing import Any

from modelpress.errors import InputError, describe


def torch_device(name: Any) -> Any:
    """The `torch.device` of that name, or an `InputError` if this machine lacks it."""
    import torch

    try:
        return torch.device("cpu") if name == "cpu" else torch.empty(0, device=name).device
    except Exception as error:  # Each backend that torch lacks raises another kind.
        found = torch.accelerator.current_accelerator(check_available=True)
        others = [f"{found.type}:{n}" for n in range(torch.accelerator.device_count()) if found]
        raise InputError(
            f"the device is '{name}', and torch finds only {', '.join(['cpu', *others])} on this "
            f"machine ({describe(error):.200}). Name one of those, or install a build of torch for "
            "that device."
        ) from error


@contextlib.contextmanager
def exact_float32(device: Any) -> Iterator[None]:
    """Left to itself, cuDNN rounds a convolution's operands to ten bits."""
    import torch

    if device.type != "cuda":
        yield
        return
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield
