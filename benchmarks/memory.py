"""The engine's memory for each live ask, and over a million finished ones, as `tracemalloc` counts it."""

import gc
import tracemalloc

from benchmarks.driving import Driver, release
from benchmarks.lines import Json, application, ask, configure, nodes, queue
from benchmarks.result import Result
from evenhand.model import limits

SIZE = {"vcore": 1, "memory": "1Gi"}
BYTES_MAX = 1500


def _traced() -> int:
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def _work(first: int, apps: int, asks_each: int) -> list[Json]:
    names = [f"application-{number:08}" for number in range(first, first + apps)]
    return [
        line
        for name in names
        for line in (application(name, "root.a"), *(ask(name, f"{name}-task-{i}", SIZE) for i in range(asks_each)))
    ]


def _per_ask(count: int, waiting: bool) -> Result:
    """Waiting asks are old enough to reserve and to preempt, which is when they take the most."""
    driver = Driver()
    driver.step(
        [configure(queue("a", guaranteed=SIZE)), *nodes(1 if waiting else count // 100, vcore=100, memory="1Ti")]
    )
    before = _traced()
    driver.step(_work(0, count // 10, 10))
    driver.step(seconds=60)
    each = (_traced() - before) / count
    name = f"memory per {'waiting ask' if waiting else 'allocation'}"
    return Result(name, each, "bytes", f"at most {BYTES_MAX}", each <= BYTES_MAX, "with its tenth of an application")


def _over_finished(total: int) -> Result:
    """Every command has a `commandID`, and applications end, so both bounded memories fill in the first third."""
    driver, asks_each, apps_at_once, sizes = Driver(), 3, 500, []
    driver.step([configure(queue("a")), *nodes(10, vcore=100, memory="1Ti")])
    for first in range(0, total // asks_each, apps_at_once):
        work = _work(first, apps_at_once, asks_each)
        ends = [release(line["applicationID"], line["allocationKey"]) for line in work if line["kind"] == "Ask"]
        for kind, lines in (("start", work), ("end", ends)):
            driver.step([line | {"commandID": f"{kind}-{first:08}-{i}"} for i, line in enumerate(lines)], seconds=5)
        if first % 5000 == 0:
            sizes.append((len(driver.engine.state.ended), _traced()))
    full = [size for ended, size in sizes if ended == limits.ENDED_APPLICATIONS_REMEMBERED]
    early, late = max(full[: len(full) // 2]), max(full[len(full) // 2 :])
    detail = f"peak {early / 1e6:.0f} MB, then {late / 1e6:.0f} MB, in the halves of the time since the memories filled"
    return Result(
        f"memory over {total:,} finished asks", late / early, "times", "at most 1.05", late <= 1.05 * early, detail
    )


def run(quick: bool) -> list[Result]:
    live = 10_000 if quick else 100_000
    tracemalloc.start()
    try:
        return [_per_ask(live, False), _per_ask(live, True), *([] if quick else [_over_finished(1_000_000)])]
    finally:
        tracemalloc.stop()
