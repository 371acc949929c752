"""The `deploy` command."""

import sys

from modelpress import systems


def main() -> None:
    if not systems.is_supported():
        print(f"error: {systems.UNSUPPORTED}", file=sys.stderr)
        sys.exit(2)
    from modelpress.cli.commands import dispatch

    dispatch()
