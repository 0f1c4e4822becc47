"""YuniKorn's cost on this machine, estimated without running it.

Its times were recorded as multiples of the loop below, run beside it (core at commit be3bb48, Go 1.26, driven in
process, events on, logging off, on two shared AMD EPYC cores). The estimate is good to about 25%.
"""

import heapq
import statistics
import time

# By workload: its scale, and YuniKorn's wall time in yardsticks.
YUNIKORN = {"flat": (1, 4.9), "tenants": (1, 9.2), "churn": (0.25, 17.2), "storm": (1, 34.9)}
FLAT_ALLOCATIONS = 10_000


def yardstick() -> float:
    """Seconds. The loop must stay as it is, or the recorded times mean nothing."""

    def once() -> float:
        start = time.perf_counter()
        table, heap = {}, []
        for i in range(200_000):
            table[f"key-{i}"] = entry = (i * 7919 % 10_007, i)
            heapq.heappush(heap, entry)
        while heap:
            heapq.heappop(heap)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(5))


def yunikorn_rate() -> float:
    """Its allocations a second on `flat`."""
    return FLAT_ALLOCATIONS / (YUNIKORN["flat"][1] * yardstick())
