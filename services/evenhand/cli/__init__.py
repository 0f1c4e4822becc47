"""The `evenhand` command: arguments and printing, nothing else."""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command line and returns its exit status."""
    try:
        from evenhand.cli.app import run  # Here, so that Ctrl-C during start-up is quiet too.

        return run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        return 130
