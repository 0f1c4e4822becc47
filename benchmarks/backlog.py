"""What one more ask, and one release, cost with 200,000 asks waiting against 2,000."""

import random
import statistics
import time

from benchmarks.driving import Driver, deliveries, release
from benchmarks.lines import Json, application, ask, configure, nodes, queue, under_own_rules
from benchmarks.result import Result

SIZES = [{"vcore": cores, "memory": f"{gibibytes}Gi"} for cores in (1, 2, 4) for gibibytes in (2, 4, 8)]
SAMPLES = 1000


class Backlog:
    """250 full nodes, and 20 queues with applications of 50 asks, all old enough to reserve and to preempt."""

    def __init__(self, waiting: int, own_rules: bool) -> None:
        self.driver, self.rng, self.apps = Driver(), random.Random(1), 0
        self.times: dict[str, list[float]] = {"ask": [], "release": []}
        teams = (queue(f"team{team}", guaranteed={"vcore": 100}) for team in range(20))
        configuration = under_own_rules(configure(*teams)) if own_rules else configure(*teams)
        self.driver.step([configuration, *nodes(250, vcore=16, memory="64Gi")])
        while self.driver.engine.state.waiting_count < waiting:
            self.driver.step(line for _ in range(20) for line in self._application())
        self.driver.step(seconds=2)
        self.driver.step(seconds=30)

    def _application(self) -> list[Json]:
        self.apps += 1
        name, size = f"app-{self.apps}", self.rng.choice(SIZES)
        return [application(name, f"root.team{self.apps % 20}"), *(ask(name, f"{name}-{i}", size) for i in range(50))]

    def sample(self, number: int) -> None:
        """The ask makes up for the one that the release lets in."""
        state = self.driver.engine.state
        self._time("ask", ask(f"app-{self.apps - number % 20}", f"more-{number}", self.rng.choice(SIZES)))
        node = self.rng.choice([node for node in state.nodes.values() if node.allocations])
        oldest = next(iter(node.allocations.values()))
        self._time("release", release(oldest.app.id, oldest.key))

    def _time(self, name: str, line: Json) -> None:
        engine, batch = self.driver.engine, deliveries([line])
        start = time.perf_counter()
        engine.step(engine.state.now + 1000, batch)
        engine.next_due()
        self.times[name].append(time.perf_counter() - start)


def run(quick: bool, own_rules: bool) -> list[Result]:
    short, long = Backlog(2000, own_rules), Backlog(20_000 if quick else 200_000, own_rules)
    for number in range(SAMPLES):  # in turns, so that a busy moment of the machine hits both
        short.sample(number)
        long.sample(number)
    results = []
    for name in ("ask", "release"):
        few, many = (statistics.fmean(backlog.times[name]) * 1e6 for backlog in (short, long))
        detail = f"{few:.0f} µs, then {many:.0f} µs"
        results.append(
            Result(f"one {name} behind a long backlog", many / few, "times", "at most 2", many <= 2 * few, detail)
        )
    return results
