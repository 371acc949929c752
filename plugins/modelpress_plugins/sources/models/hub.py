"""Why a model could not be fetched or read, in terms of what to do about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import errors

from modelpress.api import InputError, describe

_WAYS_OUT: dict[tuple[type[BaseException], ...], str] = {
    (errors.RevisionNotFoundError,): "The repository has no such revision.",
    (errors.HfHubHTTPError, errors.HFValidationError): (
        "Check the name. For a private or gated model, run `hf auth login` or set HF_TOKEN."
    ),
    (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled): (
        "It is not in the cache and Hugging Face cannot be reached. Check the network and "
        "HF_HUB_OFFLINE, or set model.name to a folder that holds a copy."
    ),
}
"""The first that fits is given: a missing revision is an HTTP error too."""


@contextmanager
def fetching(name: Path | str) -> Iterator[None]:
    """Turn a library's failure to load `name` into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The libraries raise a dozen unrelated types here.
        causes = list(_causes(error))
        known = (way for kind, way in _WAYS_OUT.items() if any(isinstance(c, kind) for c in causes))
        way_out = next(known, "Check the model's options, and that its files are complete.")
        cause = describe(error).splitlines()[0]
        raise InputError(f"cannot load the model '{name}'. {way_out}\n{cause}") from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
