"""Asking Optuna what to try next."""

import functools
import itertools
from typing import Any

import optuna

from modelpress_plugins.compression.search import SearchOptions
from modelpress_plugins.compression.search.space import Range, combinations, stages_from
from modelpress_plugins.compression.search.trials import Trial

MOST_REPEATS = 200
"""How often the sampler may repeat itself before the search takes the space as exhausted."""


class Proposals:
    def __init__(self, options: SearchOptions) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            seed=options.seed, n_startup_trials=max(3, options.trials // 3)
        )
        self._options, self._study = options, optuna.create_study(sampler=sampler)
        self._asked: dict[Trial, optuna.Trial] = {}
        self._repeats = 0
        every = _every_combination(options)
        self.total = options.trials if every is None else len(every)
        for answers in every or ():
            self._study.enqueue_trial(answers)

    @property
    def trials(self) -> list[Trial]:
        return list(self._asked)

    def ask(self, count: int) -> list[Trial]:
        """Up to `count` trials unlike all before. None are left when the search is over."""
        fresh: list[Trial] = []
        while len(fresh) < count and len(self._asked) < self.total and self._repeats < MOST_REPEATS:
            asked = self._study.ask()
            stages = stages_from(self._options.stages, functools.partial(_suggest, asked))
            if any(trial.stages == stages for trial in self._asked):
                self._repeats += 1
                self._study.tell(asked, state=optuna.trial.TrialState.PRUNED)
            else:
                fresh.append(Trial(len(self._asked) + 1, stages))
                self._asked[fresh[-1]] = asked
        return fresh

    def tell(self, trial: Trial) -> None:
        asked = self._asked[trial]
        if trial.problem:
            self._study.tell(asked, state=optuna.trial.TrialState.PRUNED)
            return
        goal, *excesses = trial.costs(self._options)
        for number, excess in enumerate(excesses):
            asked.set_constraint(str(number), excess)
        self._study.tell(asked, goal)


def _suggest(asked: optuna.Trial, name: str, span: Range) -> Any:
    if span.choices:
        return asked.suggest_categorical(name, range(len(span.choices)))
    if span.is_integer:
        low, high, step = int(span.low), int(span.high), int(span.step or 1)
        return asked.suggest_int(name, low, high, step=step, log=span.log)
    value = asked.suggest_float(name, span.low, span.high, step=span.step, log=span.log)
    return float(f"{value:.6g}")


def _every_combination(options: SearchOptions) -> list[dict[str, Any]] | None:
    """All of them, if there are no more than the trials allowed."""

    def points(span: Range) -> list[Any]:
        return span.points() or [span.low] * (options.trials + 1)

    found = list(itertools.islice(combinations(options.stages, points), options.trials + 1))
    return found if len(found) <= options.trials else None
