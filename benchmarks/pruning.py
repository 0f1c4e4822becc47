"""Whether daily pruning keeps the database and the log flat, though each day's prune is first killed.

Simulated days of work are written to Kafka and projected into PostgreSQL. Every day `evenhand prune` is started to
remove what is over three days old, killed at a random point, checked with `verify`, and run again. One application
and one job live throughout. `VACUUM` stands in for a day of autovacuum.
"""

import asyncio
import random
import tempfile
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from benchmarks.lines import Json
from benchmarks.live.stand import Stand, kafka, open_stand, said
from benchmarks.projector import postgresql_bytes
from benchmarks.result import Result
from evenhand.audit import Audit
from evenhand.audit.questions import Usage
from evenhand.bus import open_bus
from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.local.postgres import LocalPostgres
from evenhand.model.quantities import SECOND
from evenhand.model.topics import CHECKPOINTS, EVENTS, JOURNAL
from evenhand.present.times import format_time
from evenhand.simulation import simulate
from tests.history import runs
from tests.history.support import execute, publish
from tests.history.test_projector import assert_whole, project
from tests.support.processes import EVENHAND, Process

DAY = 86_400
DAYS_KEPT = 3
APPLICATIONS_A_DAY = 50
GROWTH_MAX = 1.15


def work(days: int, chance: random.Random) -> Iterator[Json]:
    queues = [runs.queue(name, resources={"guaranteed": {"gpu": 32}}) for name in "ab"]
    yield {"kind": "Configure", "config": runs.queues_yaml(*queues)}
    yield from (runs.node(f"node-{number}", {"gpu": 8}) for number in range(8))
    yield runs.app("service", "root.a")
    yield runs.ask("service", "for-ever", {"gpu": 1})
    for number in range(days * APPLICATIONS_A_DAY):
        name, at = f"app-{number}", number * DAY / APPLICATIONS_A_DAY
        yield runs.app(name, f"root.{chance.choice('ab')}", f"user-{chance.randrange(5)}", at=at)
        for index, owner in enumerate([*[name] * 9, "service"]):
            yield runs.ask(owner, f"{name}-{index}", {"gpu": chance.choice([1, 2, 4])}, runFor=chance.randint(60, 6000))


async def log_bytes(stand: Stand, *topics: str) -> int:
    """Of the records that it holds. Kafka's disk lags by up to a segment."""
    spans = await stand.log.spans(topics)
    async with await stand.log.reader({topic: span.start for topic, span in spans.items()}) as reader:
        read = reader.read_until({topic: span.end for topic, span in spans.items()})
        return sum([len(stored.value or b"") async for records in read for stored in records])


async def start_prune(stand: Stand, url: str, day: int) -> Process:
    before = format_time((day + 1 - DAYS_KEPT) * DAY * SECOND)
    process = stand.spawn(*EVENHAND, "prune", "--db", url, "--before", before, "--yes")
    await said(process, "BACKUP")
    return process


def bill(url: str) -> float:
    with Audit(url) as audit:
        return sum(row.hours for row in audit.rows(Usage()))


async def measure(server: str, url: str, days: int) -> list[Result]:
    chance, sizes, seconds, killed, unfinished = random.Random(1), [], 1.0, 0, 0
    outcomes = simulate(runs.script(work(days, chance)), until=days * DAY * SECOND - 1)
    with Database(url) as database:
        async with open_stand(server) as stand, open_bus(stand.url) as bus:
            for day, batches in groupby(outcomes, lambda outcome: outcome.time // (DAY * SECOND)):
                await project(bus, database, await publish(bus, batches))
                if day < DAYS_KEPT:
                    continue
                hours, doomed = bill(url), await start_prune(stand, url, day)
                await asyncio.sleep(chance.uniform(0, seconds))
                doomed.kill()
                killed += doomed.wait() != 0
                unfinished += execute(database, "SELECT count(*) FROM prunings WHERE NOT finished")[0][0]
                await assert_whole(bus, database)
                second, started = await start_prune(stand, url, day), time.perf_counter()
                if await asyncio.to_thread(second.wait) or abs(bill(url) - hours) > 1e-6:
                    raise AssertionError(f"on day {day} the prune failed, or changed the bill")
                seconds = max(time.perf_counter() - started, seconds * 0.8)
                with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                    connection.exec_driver_sql("VACUUM ANALYZE")
                in_log = await log_bytes(stand, JOURNAL, EVENTS), await log_bytes(stand, CHECKPOINTS)
                sizes.append((day + 1, sum(postgresql_bytes(url).values()), *in_log))
            await assert_whole(bus, database)
    results = [Result("prunes killed and verified", killed, "times", "", True, f"{unfinished} amid their deletions")]
    middle, last = sizes[len(sizes) // 2], sizes[-1]
    for place, name in enumerate(("the database", "the journal and the events"), 1):
        growth = last[place] / middle[place]
        detail = "kB: " + ", ".join(
            f"day {size[0]} {size[place] // 1000:,}" for size in sizes[:: -len(sizes) // 6][::-1]
        )
        title = f"growth of {name} from day {middle[0]} to {last[0]}"
        results.append(Result(title, growth, "x", f"at most {GROWTH_MAX}", growth <= GROWTH_MAX, detail))
    # It holds the daily totals, and the newest ended jobs, up to 100,000.
    daily = (last[3] - middle[3]) / (last[0] - middle[0])
    return [*results, Result("growth of the checkpoint", daily, "bytes a day", "", True, f"{last[3]:,} at the end")]


def run(quick: bool) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder, kafka() as server, LocalPostgres(Path(folder, "sql")) as postgres:
        migrate(postgres.url)
        return asyncio.run(measure(server, postgres.url, 8 if quick else 40))
