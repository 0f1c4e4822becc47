"""Each workload against itself at a tenth of the size."""

from benchmarks.result import Result
from benchmarks.simulating import seconds

SMALL_SCALES = {"flat": 1, "tenants": 1, "churn": 1, "storm": 1, "mixed": 0.3}
GROWTH_MAX = 15


def run(quick: bool, own_rules: bool) -> list[Result]:
    results = []
    for name, scale in SMALL_SCALES.items():
        small, large = (seconds(name, scale * factor * (0.1 if quick else 1), own_rules) for factor in (1, 10))
        holds, detail = large <= GROWTH_MAX * small, f"{small:.2f} s, then {large:.2f} s"
        results.append(
            Result(f"{name} at ten times the size", large / small, "times", f"at most {GROWTH_MAX}", holds, detail)
        )
    return results
