"""The time limit of requests that carry a build."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.environment_variables import (
    MLFLOW_ARTIFACT_UPLOAD_DOWNLOAD_TIMEOUT,
    MLFLOW_HTTP_REQUEST_TIMEOUT,
)

SECONDS, BYTES_PER_SECOND = 600, 1_000_000


@contextmanager
def time_to_upload(folder: Path) -> Iterator[None]:
    """A server answers only once it has passed a file on to its own storage, which can take long.

    MLflow holds that wait to the limit of any other request, which it reads each time.
    """
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    usual = MLFLOW_HTTP_REQUEST_TIMEOUT.get()
    limit = MLFLOW_ARTIFACT_UPLOAD_DOWNLOAD_TIMEOUT.get() or 0
    if limit <= 0:
        limit = max(usual, SECONDS + size // BYTES_PER_SECOND)
    os.environ[MLFLOW_HTTP_REQUEST_TIMEOUT.name] = str(limit)
    try:
        yield
    finally:
        os.environ[MLFLOW_HTTP_REQUEST_TIMEOUT.name] = str(usual)
