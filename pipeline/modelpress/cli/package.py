"""`deploy package`."""

from pathlib import Path
from typing import Annotated

import typer

from modelpress.terminal import err, say
from modelpress.terminal import out as stdout


def package(
    build: Annotated[Path, typer.Argument(help="A build folder.")],
    name: Annotated[str, typer.Option(help="What to install and import it as.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write the wheel.")] = Path(
        "dist"
    ),
    version: Annotated[
        str | None, typer.Option(help="The wheel's. Default: 0+ and a hash of its contents.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Package it even if it missed or failed its checks.")
    ] = False,
) -> None:
    """Write a wheel that serves a build without modelpress, and print its path."""
    from modelpress.builds.packages.wheel import write_wheel
    from modelpress.results.shipping import check_verdict

    warnings = check_verdict(build, force)
    wheel, written = write_wheel(build, name, out, version)
    for warning in (*warnings, *written.warnings):
        say(err, f"warning: {warning}", "yellow")
    say(err, f"It requires {' '.join(written.requirements)}")
    say(stdout, str(wheel))
