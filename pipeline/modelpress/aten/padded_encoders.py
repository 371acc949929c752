"""Making `nn.TransformerEncoder` capture what it computes in inference.

Given a padding mask whose rows are all padded at the end, it runs on nested tensors and returns
zeros at the padded positions. No capture can take that path, and the plain one leaves values there.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn


@contextmanager
def zeros_at_padding(model: nn.Module) -> Iterator[None]:
    with ExitStack() as hooks:
        for encoder in model.modules() if torch.backends.mha.get_fastpath_enabled() else ():
            forward = inspect.getattr_static(type(encoder), "forward")
            if forward is nn.TransformerEncoder.forward and encoder.use_nested_tensor:
                _watch(encoder, hooks)
        yield


def _watch(encoder: Any, hooks: ExitStack) -> None:
    masks: list[Any] = []

    def before(module: nn.Module, args: Any, kwargs: Any) -> None:
        given = inspect.signature(module.forward).bind(*args, **kwargs).arguments
        padding = given.get("src_key_padding_mask")
        nests = padding is not None and given.get("mask") is None and given["src"].dim() == 3
        masks[:] = [padding] if nests and not encoder.layers[0].training else []

    def after(module: nn.Module, args: Any, output: torch.Tensor) -> torch.Tensor:
        if not masks:
            return output
        padded = masks.pop() != 0
        if encoder.mask_check:
            padded = padded & ~(padded[:, :-1] & ~padded[:, 1:]).any()
        return output.masked_fill(padded.unsqueeze(2), 0.0)

    hooks.enter_context(encoder.register_forward_pre_hook(before, with_kwargs=True))
    hooks.enter_context(encoder.layers[-1].register_forward_hook(after))
