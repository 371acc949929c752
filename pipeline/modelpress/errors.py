"""The failures that a user is told about in a sentence, without a traceback."""


class InputError(Exception):
    """A recipe, model, data set or build folder is unusable. `deploy` exits with 2."""


class StageError(Exception):
    """A stage cannot do its work. Stages that do not depend on it go on; `deploy` exits with 3."""


def describe(error: BaseException) -> str:
    """Put an exception in words. Ours explain themselves; others need their class beside them."""
    if isinstance(error, InputError | StageError):
        return str(error)
    text = str(error).strip()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
