"""The longest batch of each workload at scale 10, and how long a bystander's ask waits meanwhile.

Batches are cut as a scheduler with default settings cuts them. Each is timed from the decoding of its commands to the
encoding of its records, by the CPU's clock; the log itself is left out, and so is the parsing of a long configuration,
which `reconfiguring` covers. The bystander has a queue and a node of its own, and asks whenever the scheduler is busy
and its last ask has started. The ask arrives just as a batch has begun.
"""

import gc
import json
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count

from benchmarks.awkward import AWKWARD, gangs, plain
from benchmarks.driving import deliveries, release
from benchmarks.lines import Json, application, ask, queue
from benchmarks.result import Result
from benchmarks.simulating import script
from benchmarks.workloads import churn, flat, storm, tenants
from evenhand.bus import Stored
from evenhand.engine import Engine, Outcome, State
from evenhand.journal import Entry
from evenhand.model.commands import Delivery, Unreadable
from evenhand.model.topics import topic_of
from evenhand.scheduler import Settings
from evenhand.scheduler.culprits import delivery_of
from evenhand.scheduler.lookahead import is_long
from evenhand.scheduler.outputs import encode_batch
from evenhand.scheduler.ration import take_ration
from evenhand.simulation import Simulation
from evenhand.wire import avro
from evenhand.wire.script import read_lines

SETTINGS = Settings()
GC_THRESHOLDS = 50_000, 5, 5  # Those of `evenhand scheduler`.
BYSTANDER = "bystander"
BUSY_SECONDS = 0.02  # After a shorter batch that left nothing undone, the bystander has nothing to find out.
SECONDS_MAX = 0.25


class TimedEngine(Engine):
    """It takes the commands of one instant in as many batches as a scheduler would."""

    def __init__(self) -> None:
        super().__init__(State())
        self.batches: list[float] = []
        self.longest_wait = 0.0
        self._unread: deque[Stored] = deque()
        self._offsets = count()
        self._waited: float | None = None  # While the bystander's ask waits.
        self._was_busy = False

    def next_due(self, latest: int | None = None) -> int | None:
        return self.state.now if self._unread else super().next_due(latest)

    def step(self, now: int, arrivals: Iterable[Delivery], *_: int | None) -> Outcome:  # type: ignore[override]
        self._unread.extend(map(self._stored, arrivals))
        read = [self._unread.popleft() for _ in range(min(len(self._unread), SETTINGS.commands_max))]
        own = list(map(self._stored, deliveries(self._bystander())))
        for configuration in filter(is_long, read):
            self.prepare(delivery_of(configuration))
        start = time.process_time()
        cuts = take_ration(self, now, read, SETTINGS.work_max)
        self.take(now, map(delivery_of, own))
        outcome = super().step(now, (), None, SETTINGS.decisions_max, SETTINGS.work_max)
        encode_batch(_entry(outcome, self.write_version), outcome)
        self.batches.append(time.process_time() - start)
        self._unread.extendleft(one for one in reversed(read) if one.offset >= cuts.get(one.topic, math.inf))
        self._was_busy = self.batches[-1] > BUSY_SECONDS or outcome.unfinished
        if self._waited is not None:
            self._waited += self.batches[-1]
            self.longest_wait = max(self.longest_wait, self._waited)
        return outcome

    def _stored(self, delivery: Delivery) -> Stored:
        assert not isinstance(delivery.command, Unreadable)
        return Stored(topic_of(delivery.command), next(self._offsets), avro.encode(delivery.command))

    def _bystander(self) -> list[Json]:
        live = self.state.asks.get(BYSTANDER)
        if live and not live.node:
            return []
        lines = [release(BYSTANDER, BYSTANDER)] if live else []
        self._waited = self.batches[-1] if self._was_busy else None
        return [*lines, ask(BYSTANDER, BYSTANDER, {BYSTANDER: 1})] if self._was_busy else lines


def _entry(outcome: Outcome, version: int) -> Entry:
    return Entry(
        log_id="log",
        number=1,
        leader="leader",
        time=outcome.time,
        offsets={},
        sequences=outcome.sequences,
        unfinished=outcome.unfinished,
        facts=outcome.facts,
        version=version,
    )


def with_bystander(lines: Iterable[Json]) -> Iterator[Json]:
    for number, line in enumerate(lines):
        if line["kind"] != "Configure":
            yield line
            continue
        config = json.loads(line["config"])
        config["partitions"][0]["queues"][0]["queues"].append(queue(BYSTANDER))
        yield line | {"config": json.dumps(config)}
        if not number:
            yield {"kind": "RegisterNode", "nodeID": BYSTANDER, "capacity": {BYSTANDER: 1}}
            yield application(BYSTANDER, f"root.{BYSTANDER}", completingTimeout=10**8)


def measure(lines: Iterable[Json], own_rules: bool) -> TimedEngine:
    simulation = Simulation(read_lines(script(with_bystander(lines), own_rules)))
    simulation.engine = engine = TimedEngine()
    thresholds = gc.get_threshold()
    gc.collect()
    gc.set_threshold(*GC_THRESHOLDS)
    try:
        for _ in simulation:
            pass
    finally:
        gc.set_threshold(*thresholds)
    return engine


def run(quick: bool, own_rules: bool) -> list[Result]:
    results = []
    for workload in (flat, tenants, churn, storm, plain, *AWKWARD, *([gangs] if own_rules else [])):
        engine = measure(workload(0.5 if quick else 10), own_rules)
        longest, name = max(engine.batches), f"{workload.__name__}, the longest batch"
        detail = f"of {len(engine.batches):,}; the bystander's ask waited at most {engine.longest_wait:.2f} s"
        results.append(Result(name, longest, "s", f"about {SECONDS_MAX}", longest <= 2 * SECONDS_MAX, detail))
    return results
