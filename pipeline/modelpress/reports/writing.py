"""The reports of a run. Each is made from the manifest alone."""

import os
from collections.abc import Callable
from pathlib import Path

from modelpress.errors import describe
from modelpress.files.atomic_writes import write_atomically
from modelpress.results.manifest import Manifest


def write_reports(manifest: Manifest, folder: Path) -> None:
    """Write `report.html`, `summary.md` and `junit.xml` into a run's folder."""
    # Not at the top: every worker imports this module, through `modelpress.api`.
    from modelpress.reports.junit import render_junit
    from modelpress.reports.page import render_page
    from modelpress.reports.summary import render_summary

    reports = {"report.html": render_page, "summary.md": render_summary, "junit.xml": render_junit}
    for name, render in reports.items():
        write_atomically(folder / name, render(manifest))


def append_step_summary(manifest: Manifest, warn: Callable[[str], None]) -> None:
    """Add the summary to that of the GitHub Actions step, if there is one."""
    from modelpress.reports.summary import render_summary

    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(f"\n{render_summary(manifest)}")
        except OSError as error:
            warn(f"cannot write to GITHUB_STEP_SUMMARY: {describe(error)}")
