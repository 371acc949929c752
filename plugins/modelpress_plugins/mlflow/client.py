"""The calls to MLflow, made in the worker process that `Connection` starts."""

import atexit
import contextlib
import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import get_local_path_or_none
from ruamel.yaml import YAML

from modelpress.api import InputError, Manifest
from modelpress_plugins.mlflow import run_fields
from modelpress_plugins.mlflow.reachability import reach
from modelpress_plugins.mlflow.run_fields import CPU, MANIFEST
from modelpress_plugins.mlflow.sqlite_store import open_client
from modelpress_plugins.mlflow.store import Store
from modelpress_plugins.mlflow.uploads import time_to_upload

NAME = "modelpress.name"
RUN_ID = "modelpress.run_id"
STATUS = "modelpress.status"
BUILD = "modelpress.build"
ERROR = "modelpress.error"
PARENT = "mlflow.parentRunId"


class Client:
    """Every step can be repeated: a run that was logged in part is completed, never doubled."""

    def __init__(self, store: Store, patience: float) -> None:
        self._store, self._patience = store, patience
        self.reach()
        self._client = open_client(store)
        self._unfinished: str | None = None
        # This process outlives a run that is killed outright, and so can still say what happened.
        atexit.register(self.abort, True, "The process was killed.")

    def reach(self) -> None:
        reach(self._store, self._patience)

    def open(self, name: str, run_id: str, started: int) -> str:
        """Find or make the MLflow run of a pipeline run, and return its id."""
        experiment = self._experiment(name)
        tags = {NAME: name, RUN_ID: run_id}
        found = self._search([experiment], tags)
        run = found[0] if found else self._client.create_run(experiment, started, tags, run_id)
        self._unfinished = run.info.run_id
        return run.info.run_id

    def baseline(self, name: str) -> dict[str, Any] | None:
        experiment = self._experiment(name)
        passed = self._search([experiment], {NAME: name, STATUS: "passed"}, limit=1)
        if not passed:
            return None
        tags = passed[0].data.tags
        builds = {key: run.data.metrics for key, run in self._children(passed[0]).items()}
        return {"run_id": tags[RUN_ID], "cpu": tags.get(CPU, ""), "builds": builds}

    def log(self, manifest: Manifest, folder: Path) -> str:
        """Log the numbers and the builds, and return the MLflow id."""
        self.reach()
        started, ended = run_fields.milliseconds(manifest)
        parent_id = self.open(manifest.name, manifest.run_id, started)
        parent = self._client.get_run(parent_id)
        entries = run_fields.run_entries(manifest, ended)
        self._client.log_batch(parent_id, *entries, synchronous=True)
        children = self._children(parent)
        for build_id, build in manifest.builds.items():
            child = children.get(build_id) or self._client.create_run(
                parent.info.experiment_id, started, {PARENT: parent_id, BUILD: build_id}, build_id
            )
            entries = run_fields.build_entries(manifest, build_id, ended)
            self._client.log_batch(child.info.run_id, *entries, synchronous=True)
            self._log_folder(child, _build_folder(folder, build_id), "build")
            good = build.verdict in ("passed", "unchecked")
            self._client.set_terminated(child.info.run_id, "FINISHED" if good else "FAILED", ended)
        return parent_id

    def register(
        self, parent_id: str, folder: Path, build_id: str, name: str, alias: str | None
    ) -> str:
        """Register a logged build, and return the URI of its version."""
        from modelpress_plugins.mlflow import registration, saving  # Slow, and rarely used.

        child = self._children(self._client.get_run(parent_id))[build_id]
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch, "model")
            saving.save_model(_build_folder(folder, build_id), model)
            self._log_folder(child, model, "model")
            with time_to_upload(model):  # Some registries make a copy of their own.
                return registration.register(self._client, child, name, alias)

    def close(self, parent_id: str, manifest: Manifest, folder: Path) -> None:
        """Log the manifest, the recipe and the reports. Only then can the run be a baseline."""
        with tempfile.TemporaryDirectory() as scratch, time_to_upload(folder):
            for file in sorted(folder.iterdir()):
                if file.is_file() and file.name != MANIFEST and not file.name.startswith("."):
                    self._client.log_artifact(parent_id, str(file))
            manifest.write(Path(scratch))
            YAML().dump(manifest.model_dump(mode="json")["recipe"], Path(scratch, "recipe.yaml"))
            self._client.log_artifacts(parent_id, scratch)
        parent = self._client.get_run(parent_id)
        if ERROR in parent.data.tags:
            self._client.delete_tag(parent_id, ERROR)
        status = "FINISHED" if manifest.status == "passed" else "FAILED"
        ended = max(run_fields.milliseconds(manifest)[1], parent.info.start_time)
        self._client.set_terminated(parent_id, status, ended)
        self._client.set_tag(parent_id, STATUS, manifest.status)
        self._unfinished = None

    def abort(self, killed: bool, reason: str) -> None:
        run_id, self._unfinished = self._unfinished, None
        if run_id is None:
            return
        self.reach()
        status = "KILLED" if killed else "FAILED"
        self._client.set_terminated(run_id, status)
        self._client.set_tag(run_id, ERROR, run_fields.fitted_value(reason))
        for child in self._children(self._client.get_run(run_id)).values():
            if child.info.status == "RUNNING":
                self._client.set_terminated(child.info.run_id, status)

    def manifest(self, run_id: str) -> Manifest | None:
        """The logged manifest of a run, given its id, its MLflow id or that of a build of it."""
        try:
            run = self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            experiments = [each.experiment_id for each in self._client.search_experiments()]
            if not (found := self._search(experiments, {RUN_ID: run_id})):
                return None
            run = found[0]
        if BUILD in run.data.tags:
            run = self._client.get_run(run.data.tags[PARENT])
        if STATUS not in run.data.tags:
            raise InputError(f"the run {run_id} has no manifest, because it did not finish.")
        with tempfile.TemporaryDirectory() as scratch:
            self._client.download_artifacts(run.info.run_id, MANIFEST, scratch)
            return Manifest.read(Path(scratch))

    def _experiment(self, recipe_name: str) -> str:
        """A deleted experiment keeps its name, and stays deleted: we go on in `name (2)`."""
        named = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not named and (id := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            named = self._client.get_experiment(id).name
        wanted = named or recipe_name
        served = self._store.is_server or self._store.uri.startswith(("databricks", "file:"))
        location = None if served else self._store.files.as_uri()
        for count in itertools.count(1):
            name = wanted if count == 1 else f"{wanted} ({count})"
            if (experiment := self._client.get_experiment_by_name(name)) is None:
                try:
                    return self._client.create_experiment(name, location)
                except MlflowException:
                    # Another run may have been quicker.
                    if (experiment := self._client.get_experiment_by_name(name)) is None:
                        raise
            if experiment.lifecycle_stage == "active":
                return experiment.experiment_id
        raise AssertionError

    def _search(self, experiments: list[str], tags: dict[str, str], limit: int = 1000) -> list[Run]:
        """Runs with these tags, newest first. MLflow's filters cannot escape a quote."""
        plain = {key: text for key, text in tags.items() if not set(text) & set("'\"\\`")}
        query = " and ".join(f"tags.`{key}` = '{text}'" for key, text in plain.items())
        runs = self._client.search_runs(
            experiments,
            query,
            max_results=limit if plain == tags else 1000,
            order_by=["attributes.start_time DESC"],
        )
        return [run for run in runs if tags.items() <= run.data.tags.items()]

    def _children(self, parent: Run) -> dict[str, Run]:
        runs = self._search([parent.info.experiment_id], {PARENT: parent.info.run_id})
        return {run.data.tags[BUILD]: run for run in runs if BUILD in run.data.tags}

    def _log_folder(self, run: Run, folder: Path, name: str) -> None:
        """On one disk, hard links take no time or room, and outlive the run's folder."""
        if not folder.is_dir():
            return
        if root := get_local_path_or_none(run.info.artifact_uri):
            with contextlib.suppress(OSError):
                for file in filter(Path.is_file, folder.rglob("*")):
                    link = Path(root, name, file.relative_to(folder))
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.unlink(missing_ok=True)
                    link.hardlink_to(file.resolve())
                return
        with time_to_upload(folder):
            self._client.log_artifacts(run.info.run_id, str(folder), name)


def _build_folder(run_folder: Path, build_id: str) -> Path:
    if build_id in ("", ".", "..") or Path(build_id).name != build_id:
        raise InputError(
            f"{run_folder / MANIFEST} is damaged: '{build_id}' cannot be a build's id."
        )
    return run_folder / build_id
