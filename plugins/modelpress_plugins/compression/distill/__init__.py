"""Training a pruned or quantized graph to answer as its source does."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from modelpress.api import Options, Stage, hookimpl, one_or_many

PositiveCount = Annotated[int, Field(strict=True, gt=0)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
Augmentation = Literal["flip", "shift", "crop", "mix"]


class DistillOptions(Options):
    epochs: PositiveCount = 5
    """Passes over the `train` samples."""
    batch_size: PositiveCount = 32
    """Samples per step, also for a model with a fixed batch."""
    learning_rate: Positive | None = None
    """Adam's peak step, relative to the weights' size. Default: 0.01; if quantized, 0.0005."""
    loss: Literal["auto", "kl", "mse"] = "auto"
    """`auto` is the task's own: `kl` for the class scores of a model or data with labels. Where
    the task has none, it is `mse`."""
    temperature: Positive = 2.0
    """Softens both sides' class probabilities for `kl`."""
    label_weight: Annotated[float, Field(ge=0, le=1)] = 0.25
    """The share of the loss that comes from the labels, if the samples have them."""
    augment: Annotated[tuple[Augmentation, ...], one_or_many(Augmentation)] = ()
    """Random changes to image inputs. The source then runs on every step, not once per sample."""
    device: str = "cpu"
    """Where to train, in torch's words: `cpu`, `cuda`, `cuda:1`, `mps`."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` computes in bf16 where the device has it, unless the graph is quantized."""
    seed: Annotated[int, Field(strict=True, ge=0)] = 0
    """Decides the order of the batches and the augmentation."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="distill",
            summary="Fine-tune a pruned or quantized graph against its source.",
            takes="graph",
            gives="graph",
            run="modelpress_plugins.compression.distill.stage:run",
            options=DistillOptions,
            splits=("train", "tuning"),
            needs_data=True,
            needs_model=True,
            packages=("torch",),
        ),
    ]
