"""The engine against YuniKorn's core."""

from benchmarks.result import Result
from benchmarks.simulating import seconds
from benchmarks.yardstick import YUNIKORN, yardstick

FLOORS = {"flat": 5, "tenants": 5, "churn": 20, "storm": 20}


def run(quick: bool, own_rules: bool) -> list[Result]:
    results = []
    for name, floor in list(FLOORS.items())[: 1 if quick else None]:
        scale, yardsticks = YUNIKORN[name]
        theirs, ours = yardsticks * yardstick(), seconds(name, scale, own_rules)
        detail = f"{ours:.2f} s against {theirs:.1f} s"
        results.append(
            Result(name, theirs / ours, "times YuniKorn", f"at least {floor}", theirs >= floor * ours, detail)
        )
    return results
