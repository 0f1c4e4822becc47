"""Runs the benchmarks and prints their figures. The exit status is 1 if a target does not hold."""

import argparse
import sys
from importlib import import_module

OF_THE_ENGINE = ("engine", "growth", "cliffs", "mixtures", "stalls", "backlog")  # These take `--own-rules`.
NAMES = (
    *OF_THE_ENGINE,
    "memory",
    "end_to_end",
    "reconfiguring",
    "projector",
    "keeping_up",
    "pruning",
    "failover",
    "restart",
    "events",
    "workers",
    "resume",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, only to see that they run")
    parser.add_argument("--own-rules", action="store_true", help=f"Evenhand's rules, in {', '.join(OF_THE_ENGINE)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(NAMES)}")
    missed = 0
    for name in arguments.names or NAMES:
        options = {"own_rules": arguments.own_rules} if name in OF_THE_ENGINE else {}
        for result in import_module(f"benchmarks.{name}").run(arguments.quick, **options):
            verdict = f" ({result.target}: {'holds' if result.holds else 'MISSED'})" if result.target else ""
            print(f"{result.name}: {result.value:,.2f} {result.unit}{verdict}  {result.detail}".rstrip(), flush=True)
            missed += not result.holds
    return 1 if missed and not arguments.quick else 0


if __name__ == "__main__":
    sys.exit(main())
