"""Makes a model shallow, and keeps one block of each kind."""

from typing import Any

import torch
from torch import nn


@torch.no_grad()
def drop_repeated_blocks(module: nn.Module, example: torch.Tensor) -> None:
    """Remove each block that is built like an earlier one in its list, and only continues a chain.

    Such a block takes what the block before it gave, and keeps its shape. Parallel branches stay.
    """
    lists = [m for m in module.modules() if isinstance(m, nn.Sequential | nn.ModuleList)]
    taken: dict[nn.Module, Any] = {}
    given: dict[nn.Module, Any] = {}

    def record(block: nn.Module, inputs: Any, output: Any) -> None:
        taken[block], given[block] = _first(inputs), _first(output)

    hooks = [block.register_forward_hook(record) for blocks in lists for block in blocks.children()]
    module(example)
    for hook in hooks:
        hook.remove()

    def continues(block: nn.Module, previous: nn.Module | None) -> bool:
        source, result = taken.get(block), given.get(block)
        is_chained = torch.is_tensor(source) and source is given.get(previous)
        return is_chained and torch.is_tensor(result) and source.shape == result.shape

    for blocks in lists:
        kinds, previous, repeats = set(), None, []
        for position, (name, block) in enumerate(blocks._modules.items()):
            if block is not None and any(True for _ in block.children()):
                if (kind := _kind(block)) in kinds and continues(block, previous):
                    repeats.append((position, name))
                kinds.add(kind)
            previous = block
        for position, name in reversed(repeats):
            if name.isdigit():
                del blocks[position]
            else:
                delattr(blocks, name)


def _first(item: Any) -> Any:
    return _first(item[0]) if isinstance(item, list | tuple) and item else item


def _kind(block: nn.Module) -> str:
    """Its layers, with their sizes and switches. Floats are left out: drop rates grow by depth."""
    layers = [
        (type(layer), [x for x in vars(layer).items() if isinstance(x[1], int | str | tuple)])
        for name, layer in block.named_modules()
        if "drop_path" not in name
    ]
    return repr([layers, [parameter.shape for parameter in block.parameters()]])
