"""The training loop."""

import math
import statistics
import time

import numpy as np
import torch

from modelpress.api import Context, StageError, describe
from modelpress_plugins.compression.distill import DistillOptions, checkpoints
from modelpress_plugins.compression.distill.checkpoints import Progress, State
from modelpress_plugins.compression.distill.objective import Objective

WARM_UP = 0.05
"""The share of the steps over which the learning rate rises. It then falls linearly to zero."""

CHECKPOINT_SECONDS = 30
POINTS_PER_CURVE = 200


class Training:
    def __init__(
        self, objective: Objective, options: DistillOptions, rate: float, context: Context
    ) -> None:
        self._objective, self._student = objective, objective.student
        self._options, self._rate, self._context = options, rate, context
        self._optimizer = torch.optim.Adam(
            self._student.parameters(), rate, betas=(0.9, 0.99), eps=1e-12, fused=True
        )
        self._steps = options.epochs * len(objective.batches)
        self.progress = Progress()
        self._best = self._weights()

    @property
    def errors(self) -> list[float]:
        """The held-out error at the start, and after each epoch."""
        return [error for _, error in self.progress.curves.get("held_out_loss", [])]

    def run(self) -> None:
        """Train, and leave the student with the weights of its best epoch."""
        if not self._resume():
            self._evaluate()
        saved, per_epoch = time.monotonic(), len(self._objective.batches)
        remaining = range(self.progress.step, self._steps)
        for _ in self._context.track(remaining, "training", len(remaining)):
            epoch_ends = (self.progress.step + 1) % per_epoch == 0
            if not self._step() or (epoch_ends and not self._evaluate()):
                self._context.warn(
                    f"training diverged at step {self.progress.step}. Lower the learning_rate."
                )
                break
            if epoch_ends or time.monotonic() - saved > CHECKPOINT_SECONDS:
                self._save()
                saved = time.monotonic()
        self._student.load_state_dict(self._best)

    def _step(self) -> bool:
        step, seed, count = self.progress.step, self._options.seed, len(self._objective.batches)
        index = np.random.default_rng([seed, 0, step // count]).permutation(count)[step % count]
        loss = self._objective.training_loss(index, np.random.default_rng([seed, 1, step]))
        if not loss.isfinite():
            return False
        done = (step + 0.5) / self._steps
        share = min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        self._optimizer.param_groups[0]["lr"] = self._rate * share
        self._optimizer.zero_grad()
        try:
            loss.backward()
        except RuntimeError as error:
            raise StageError(
                f"distill cannot differentiate the graph: {describe(error)}\n"
                "Cut the model before that op, or remove the stage."
            ) from error
        self._optimizer.step()
        self._student.constrain()
        self.progress.step += 1
        self.progress.recent.append(loss.item())
        if len(self.progress.recent) * POINTS_PER_CURVE >= self._steps:
            self._record("train_loss", statistics.fmean(self.progress.recent))
            self.progress.recent = []
        return True

    def _evaluate(self) -> bool:
        error = self._objective.held_out_loss()
        if not math.isfinite(error):
            if self.errors:
                return False
            raise StageError("distill was given a graph whose outputs are not finite.")
        if error < min(self.errors, default=math.inf):
            self._best, self.progress.best_epoch = self._weights(), len(self.errors)
        self._record("held_out_loss", error)
        return True

    def _record(self, curve: str, value: float) -> None:
        self.progress.curves.setdefault(curve, []).append((self.progress.step, value))
        self._context.record(curve, self.progress.step, value)

    def _weights(self) -> State:
        return {name: weight.clone() for name, weight in self._student.state_dict().items()}

    def _save(self) -> None:
        if self._context.checkpoints is None:
            return
        parts = {"now": self._student.state_dict(), "best": self._best}
        parts |= {str(index): part for index, part in self._optimizer.state_dict()["state"].items()}
        state = {f"{p}/{name}": item for p, part in parts.items() for name, item in part.items()}
        checkpoints.write(self._context.checkpoints, self.progress, state)

    def _resume(self) -> bool:
        if not (found := checkpoints.read(self._context.checkpoints, self._context.warn)):
            return False
        self.progress, state = found
        parts: dict[str, State] = {}
        for path, tensor in state.items():
            part, name = path.split("/")
            parts.setdefault(part, {})[name] = tensor
        self._student.load_state_dict(parts.pop("now"))
        self._best = parts.pop("best")
        moments = {int(index): part for index, part in parts.items()}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})
        for curve, points in self.progress.curves.items():
            for point in points:
                self._context.record(curve, *point)
        self._context.facts["resumed_at_step"] = self.progress.step
        return True
