"""The `search` stage."""

import json
import shutil
from collections.abc import Iterator, Sequence

from modelpress.api import (
    Context,
    Graph,
    InputError,
    Outcome,
    StageError,
    Subplans,
    Written,
    installed_metrics,
    load_graph,
)
from modelpress_plugins.compression.search import SearchOptions
from modelpress_plugins.compression.search.pools import Pool, open_pool
from modelpress_plugins.compression.search.proposals import Proposals
from modelpress_plugins.compression.search.trials import Trial, pareto_front

FORMAT = 1

FINALISTS = 6
"""Times from different moments drift, so this many of the best are timed again side by side."""


def run(graph: Graph, options: SearchOptions, context: Context) -> Written:
    subplans = context.subplans
    if subplans is None:
        raise StageError("search runs only within a recipe.")
    options = _with_extra_metrics(options, context)
    proposals = Proposals(options)
    with open_pool(subplans, options) as pool:
        done = _try_all(proposals, pool, subplans, options)
        for trial in context.track(done, "trials", proposals.total):
            if trial.problem:
                context.warn(f"trial {trial.number} is left out: {trial.problem}")
            else:
                context.record(options.goal, trial.number, trial.metrics[options.goal])
    finalists = _best_first(proposals.trials, options)[:FINALISTS]
    if len(finalists) > 1:
        _time(finalists, subplans, options)
    if not (finalists := _best_first(finalists, options)):
        raise StageError(_why_none_won(proposals.trials, options))
    return _write_winner(finalists[0], proposals.trials, options, context)


def _with_extra_metrics(options: SearchOptions, context: Context) -> SearchOptions:
    """The same options, with `evaluate` asked for the metrics that the task does not list."""
    given = options.evaluate.get("metrics") or []
    given = [given] if isinstance(given, str) else given
    named = {str(entry).rpartition(":")[2] for entry in given}
    wanted = [installed_metrics()[name] for name in options.metrics if name not in named]
    needs_labels = [metric.name for metric in wanted if metric.needs_labels]
    if needs_labels and not context.splits["tuning"].labelled:
        raise InputError(
            f"{min(needs_labels)} needs labelled samples. Give some, or limit "
            f"`{context.task.fidelity.name}`."
        )
    others = context.task.other_metrics(metric.name for metric in wanted if metric.measure)
    if not (more := [metric.name for metric in others if metric.name not in named]):
        return options
    asked = given | dict.fromkeys(more) if isinstance(given, dict) else [*given, *more]
    return options.model_copy(update={"evaluate": options.evaluate | {"metrics": asked}})


def _try_all(
    proposals: Proposals, pool: Pool, subplans: Subplans, options: SearchOptions
) -> Iterator[Trial]:
    checks = [{"uses": uses, **options.measuring[uses]} for uses in ("validate", "evaluate")]
    checks[-1]["examples"] = 0  # No report shows a trial's samples.
    while trials := proposals.ask(pool.size):
        outcomes = pool.run([trial.entries() + checks for trial in trials])
        for trial, outcome in zip(trials, outcomes, strict=True):
            _record_outcome(trial, outcome)
        # Here, and only now that every trial has ended, so that nothing runs beside the clock.
        _time([trial for trial in trials if not trial.problem], subplans, options)
        for trial in trials:
            if not trial.problem and (absent := set(options.metrics) - trial.metrics.keys()):
                trial.problem = f"{min(absent)} cannot be measured on this model and data."
            proposals.tell(trial)
            yield trial


def _record_outcome(trial: Trial, outcome: Outcome | str) -> None:
    if isinstance(outcome, str) or outcome.problems:
        trial.problem = outcome if isinstance(outcome, str) else outcome.problems[0]
    else:
        trial.build, trial.metrics = outcome.builds[trial.id], outcome.metrics[trial.id]
        trial.cached_stages = len(outcome.cached)


def _time(trials: Sequence[Trial], subplans: Subplans, options: SearchOptions) -> None:
    timed = {name for name in options.metrics if installed_metrics()[name].is_timed}
    if not trials or not timed:
        return
    stages = [entry for trial in trials for entry in trial.entries(subplans.graph_id)]
    outcome = subplans.run([*stages, {"uses": "benchmark", "layers": False, **options.benchmark}])
    for trial in trials:
        trial.metrics |= outcome.metrics.get(trial.id, {})
        if timed.isdisjoint(outcome.metrics.get(trial.id, {})):
            trial.problem = "; ".join(outcome.problems)


def _best_first(trials: Sequence[Trial], options: SearchOptions) -> list[Trial]:
    return sorted((t for t in trials if t.meets(options)), key=lambda t: t.costs(options))


def _why_none_won(trials: Sequence[Trial], options: SearchOptions) -> str:
    measured = [trial for trial in trials if not trial.problem]
    if not measured:
        return f"every trial failed. The first: {trials[0].problem}"
    closest = min(measured, key=lambda t: sum(max(0, cost) for cost in t.costs(options)[1:]))
    figures = ", ".join(f"{name} {closest.metrics[name]:.3g}" for name in options.metrics)
    return (
        f"none of {len(trials)} trials meets subject_to. The closest has {figures}, with "
        f"{json.dumps(closest.stages)}. Loosen the limits, or add gentler choices."
    )


def _write_winner(
    winner: Trial, trials: Sequence[Trial], options: SearchOptions, context: Context
) -> Written:
    build, subplans = winner.build, context.subplans
    assert build is not None and subplans is not None
    shutil.copytree(build.folder, context.folder, dirs_exist_ok=True)
    measuring = [{"uses": uses, **given} for uses, given in options.measuring.items()]
    recipe = subplans.recipe(winner.entries(id="winner") + measuring)
    (context.folder / "recipe.yaml").write_text(recipe, encoding="utf-8")
    front = [trial.number for trial in pareto_front(trials, options)]
    outcome = {"winner": winner.number, "pareto_front": front}
    document = {"format": FORMAT, **outcome, "trials": [trial.to_json() for trial in trials]}
    (context.folder / "search.json").write_text(json.dumps(document, indent=1), encoding="utf-8")
    context.facts |= {"trials": len(trials), **outcome, "winning_stages": json.dumps(winner.stages)}
    simulated = build.simulation_folder != build.graph_folder
    return Written(
        build.info.target,
        build.info.precision,
        load_graph(build.simulation_folder) if simulated else None,
        build.info.details,
        origin=load_graph(build.graph_folder),
    )
