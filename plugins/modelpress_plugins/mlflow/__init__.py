"""Logs runs to MLflow, and registers builds there."""

from modelpress.api import Command, Tracker, hookimpl


@hookimpl
def modelpress_trackers() -> list[Tracker]:
    return [
        Tracker(
            name="mlflow",
            summary="Log runs to MLflow, take baselines from it, and register builds there.",
            packages=("mlflow",),
            start=f"{__name__}.tracker:MlflowTracker",
            find=f"{__name__}.tracker:find_run",
            registers=True,
            variables=("MLFLOW_",),
        )
    ]


@hookimpl
def modelpress_commands() -> list[Command]:
    return [
        Command(
            name="sync",
            summary="Log the runs that finished while MLflow was out of reach.",
            packages=("mlflow",),
            run=f"{__name__}.commands:sync",
        ),
        Command(
            name="ui",
            summary="Serve MLflow's web interface for the logged runs, on localhost.",
            packages=("mlflow",),
            run=f"{__name__}.commands:ui",
        ),
    ]
