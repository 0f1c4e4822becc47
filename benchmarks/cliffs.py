"""Each awkward workload against `plain`, with as many asks."""

import statistics

from benchmarks.awkward import AWKWARD, plain
from benchmarks.result import Result
from benchmarks.simulating import cpu_seconds

CLIFF_MAX = 5


def run(quick: bool, own_rules: bool) -> list[Result]:
    """The two take turns, since a machine's speed drifts."""
    scale, rounds, results = 1 if quick else 10, range(1 if quick else 3), []
    for workload in AWKWARD:
        pairs = [[cpu_seconds(each(scale), own_rules) for each in (workload, plain)] for _ in rounds]
        ratio = statistics.median(awkward / usual for awkward, usual in pairs)
        detail = f"{statistics.median(awkward for awkward, _ in pairs):.2f} s"
        results.append(
            Result(workload.__name__, ratio, "times plain", f"at most {CLIFF_MAX}", ratio <= CLIFF_MAX, detail)
        )
    return results
