"""Tells the installed trackers of one run. Only a failed registration can fail it."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from modelpress.errors import InputError, StageError, describe
from modelpress.host.registry import implementation, registry
from modelpress.host.trackers import Tracker
from modelpress.reports.writing import write_reports
from modelpress.results.lookup import latest_baseline
from modelpress.results.manifest import Baseline, Manifest, StageRecord
from modelpress.results.registration import register_build

log = logging.getLogger(__name__)


class Trackers:
    def __init__(self, artifacts: Path, name: str, warn: Callable[[str], None]) -> None:
        self._artifacts, self._name, self._warn = artifacts, name, warn
        self._declared = registry().declared(Tracker)
        self._started: dict[str, Any] = {}

    def start(self, run_id: str) -> None:
        for tracker in self._declared:
            with self._warning_on_failure(tracker.name, "start"):
                start = implementation(registry().find(Tracker, tracker.name).start)
                self._started[tracker.name] = start(self._artifacts, self._name, run_id, self._warn)

    def wait(self) -> None:
        self._call_each("wait")

    def baseline(self) -> Baseline | None:
        """The first that a tracker knows. Unless all say that there is none, the disk is asked."""
        asked, denials = self._methods("baseline"), 0
        for name, baseline in asked.items():
            with self._warning_on_failure(name, "baseline"):
                if (found := baseline()) is not None:
                    return Baseline.model_validate(found)
                denials += 1
        if asked and denials == len(asked):
            return None
        return latest_baseline(self._artifacts / self._name)

    def finish(self, manifest: Manifest) -> None:
        """Registering comes first, so that every tracker logs the status that it leaves."""

        def register(build: str, name: str, alias: str | None) -> None:
            methods = self._methods("register")
            for tracker in (tracker.name for tracker in self._declared if tracker.registers):
                if tracker not in methods:
                    raise StageError(f"the tracker '{tracker}' did not start or has no `register`.")
                methods[tracker](manifest, build, name, alias)

        try:
            register_build(manifest, register)
        except StageError as error:
            manifest.status = "failed"
            manifest.stages.append(StageRecord(id="register", uses="register", error=str(error)))
        self._call_each("finish", manifest)
        # The status and the warnings may have changed. A full disk may be the very cause.
        with contextlib.suppress(OSError):
            manifest.write(Path(manifest.directory))
            write_reports(manifest, Path(manifest.directory))

    def abort(self, killed: bool, reason: str) -> None:
        self._call_each("abort", killed, reason)

    def _methods(self, method: str) -> dict[str, Callable[..., Any]]:
        started = self._started.items()
        return {name: getattr(each, method) for name, each in started if hasattr(each, method)}

    def _call_each(self, method: str, *args: Any) -> None:
        for name, function in self._methods(method).items():
            with self._warning_on_failure(name, method):
                function(*args)

    @contextlib.contextmanager
    def _warning_on_failure(self, tracker: str, method: str) -> Iterator[None]:
        try:
            yield
        except (InputError, StageError) as error:
            self._warn(str(error))
        except (Exception, SystemExit) as error:
            log.debug("the tracker '%s' failed", tracker, exc_info=True)
            self._warn(f"the tracker '{tracker}' failed in {method}: {describe(error)}")
