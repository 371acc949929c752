"""Putting a build into MLflow's model registry."""

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

_STARTED = "modelpress.started"


def register(client: MlflowClient, run: Run, name: str, alias: str | None) -> str:
    """Make the model logged in `run` a version of `name`, unless it is one already."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    run_id, started = run.info.run_id, run.info.start_time
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    model = next((each for each in versions if each.name == name), None)
    if model is None:
        source = f"{run.info.artifact_uri}/model"
        model = client.create_model_version(name, source, run_id, {_STARTED: str(started)})
    # A run that is synced late must not take the alias from a newer one.
    if alias and _started(client, name, alias) <= started:
        client.set_registered_model_alias(name, alias, model.version)
    return f"models:/{name}/{model.version}"


def _started(client: MlflowClient, name: str, alias: str) -> int:
    """When the run that holds the alias started; 0 if none of ours does."""
    holder = client.get_registered_model(name).aliases.get(alias)
    return int(client.get_model_version(name, holder).tags.get(_STARTED, 0)) if holder else 0
