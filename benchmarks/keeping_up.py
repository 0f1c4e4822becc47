"""Whether the projector keeps up with a scheduler that never runs out of commands, on the same machine.

The commands are in the log beforehand: waves of asks, each followed by the releases of the wave before. The scheduler,
the projector, Kafka and PostgreSQL then share the machine. The lag is how much later than the scheduler the projector
ends, as a share of the scheduler's time.
"""

import asyncio
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.live.stand import PATIENCE_SECONDS, encoded, kafka, open_stand, said
from benchmarks.projector import postgresql_bytes
from benchmarks.result import Result
from benchmarks.workloads import flat
from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.journal import last_entry
from evenhand.local.postgres import LocalPostgres
from evenhand.model.commands import Ask, Command, Release
from evenhand.model.quantities import Resource
from evenhand.model.topics import WORKLOAD
from evenhand.wire.json import parse_command
from tests.history.support import position_of
from tests.support.processes import EVENHAND, Process
from tests.support.waiting import eventually

LAG_MAX = 10  # percent
WAVE = 5_000
SIZE = Resource.of({"vcore": 1000, "memory": 1 << 30})


def waves(count: int) -> Iterator[Command]:
    for first in range(0, count + WAVE, WAVE):
        yield from (Ask("ab"[number % 2], f"ask-{number}", SIZE) for number in range(first, min(first + WAVE, count)))
        yield from (Release("ab"[number % 2], f"ask-{number}") for number in range(max(first - WAVE, 0), first))


def cpu_seconds_of(process: Process) -> float:
    """It is ended for that."""
    before = sum(os.times()[2:4])
    process.stop()
    return sum(os.times()[2:4]) - before


async def measure(server: str, url: str, count: int) -> Result:
    async with open_stand(server) as stand:
        scheduler, projector = stand.scheduler(), stand.spawn(*EVENHAND, "projector", "--db", url)
        for topic, values in encoded(parse_command(line) for line in flat(1) if line["kind"] != "Ask"):
            end = await stand.log.append(topic, values)
            while (entry := await last_entry(stand.log)) is None or entry.offsets.get(topic, 0) < end:
                await asyncio.sleep(0.2)
        scheduler.stop()
        await stand.send(encoded(waves(count)))
        end = (await stand.log.ends([WORKLOAD]))[WORKLOAD]
        await said(scheduler := stand.scheduler(), "leading as")
        started = time.perf_counter()
        while (entry := await last_entry(stand.log)) is None or entry.offsets[WORKLOAD] < end or entry.unfinished:
            await asyncio.sleep(0.25)
        deciding, last = time.perf_counter() - started, entry.number
        with Database(url) as database:
            await eventually(lambda: position_of(database).entry >= last, PATIENCE_SECONDS)
        lag = time.perf_counter() - started - deciding
        costs = [1e6 * cpu_seconds_of(process) / count for process in (scheduler, projector)]
    detail = f"{lag:.1f} s after {count:,} asks ran and ended at {count / deciding:,.0f} a second; "
    detail += f"CPU µs an ask: scheduler {costs[0]:.0f}, projector {costs[1]:.0f}; "
    detail += f"{sum(postgresql_bytes(url).values()) / count:,.0f} bytes an ask"
    share = 100 * lag / deciding
    return Result(
        "the projector's lag behind a saturated scheduler", share, "%", f"at most {LAG_MAX}", share <= LAG_MAX, detail
    )


def run(quick: bool) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder, kafka() as server, LocalPostgres(Path(folder, "sql")) as postgres:
        migrate(postgres.url)
        return [asyncio.run(measure(server, postgres.url, 20_000 if quick else 200_000))]
