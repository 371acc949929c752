"""The `Tracker` declaration."""

from dataclasses import dataclass

from modelpress.host.declarations import Declaration


@dataclass(frozen=True, kw_only=True)
class Tracker(Declaration):
    """Keeps a record of runs outside their folders. Every installed tracker is told of every run.

    `start` gives an object for one run, whose methods are called in this order. Each is optional.

    - `wait()` returns once its background work is over. It is called before timings are taken.
    - `baseline()` returns the last passing run of the same name, as the manifest's `baseline`
      holds it (`{"run_id": ..., "cpu": ..., "builds": {id: metrics}}`), or None if there is none.
    - `register(manifest, build, name, alias)` publishes the build that the recipe's `register`
      names. It is called only if the run and that build passed. If it raises, the run fails.
    - `finish(manifest)` logs the run, whose files are in `manifest.directory`.
    - `abort(killed, reason)` ends a run that was interrupted (`killed`) or that met an error.

    Any other exception is a warning, and the run goes on. Raise `StageError` to word it yourself.
    """

    start: str
    """`start(artifacts, name, run_id, warn)` is called before the first stage. `artifacts` is the
    folder of all runs, `name` is the recipe's, and `warn(text)` adds a warning from any thread."""
    find: str | None = None
    """`find(reference, artifacts)` returns the `Manifest` of a run that is not on disk, or None."""
    registers: bool = False
    """Whether it has `register`. A recipe's `register` is refused unless some tracker does."""
    variables: tuple[str, ...] = ()
    """The prefixes of the environment variables that it reads, which Ray workers are given too."""
