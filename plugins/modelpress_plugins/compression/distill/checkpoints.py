"""All that a run needs to go on as if it had never stopped, in one safetensors file."""

import os
from collections.abc import Callable
from pathlib import Path

import safetensors
import torch
from pydantic import BaseModel
from safetensors.torch import save

FILE = "training.safetensors"
VERSION = "1"

State = dict[str, torch.Tensor]


class Progress(BaseModel):
    """Random choices are seeded by the step, so no generator's state is kept."""

    step: int = 0
    curves: dict[str, list[tuple[int, float]]] = {}
    recent: list[float] = []
    """The losses since the last point of the training curve."""
    best_epoch: int = 0


def write(folder: Path, progress: Progress, state: State) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{FILE}.partial"
    with partial.open("wb") as file:
        file.write(save(tensors, {"version": VERSION, "progress": progress.model_dump_json()}))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(folder / FILE)


def read(folder: Path | None, warn: Callable[[str], None]) -> tuple[Progress, State] | None:
    if folder is None or not (folder / FILE).exists():
        return None
    try:
        with safetensors.safe_open(folder / FILE, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("version") != VERSION:
                raise ValueError("it has another version")
            state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return Progress.model_validate_json(metadata["progress"]), state
    except (safetensors.SafetensorError, OSError, ValueError, KeyError) as error:
        warn(f"training starts again, as its checkpoint is damaged: {error}")
        return None
