"""How fast the projector takes the log of `flat` into PostgreSQL, and the bytes that an ask leaves behind.

A real scheduler writes the log first. The servers are the benchmark's own, so that it can look at their files and
PostgreSQL has its default settings, `fsync` among them. The time is from the projector's first log line to its last
commit.
"""

import asyncio
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.live.stand import PATIENCE_SECONDS, Stand, encoded, open_stand, said, wait_for_messages
from benchmarks.result import Result
from benchmarks.workloads import flat
from benchmarks.yardstick import yunikorn_rate
from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.history.tables import TABLE_OF
from evenhand.journal import last_entry
from evenhand.local.kafka import LocalKafka
from evenhand.local.postgres import LocalPostgres
from evenhand.model.commands import Ask, Command, Release
from evenhand.model.topics import ALL_TOPICS, DECISIONS, EVENTS, JOURNAL
from evenhand.wire.json import parse_command
from tests.history.support import execute, position_of
from tests.support.processes import EVENHAND, evenhand
from tests.support.waiting import eventually

RATIO_MIN = 1.5
SQL_BYTES_MAX = 2_300


async def schedule(stand: Stand, commands: list[Command], decisions: int) -> None:
    scheduler = stand.scheduler()
    await said(scheduler, "leading as")
    async with await stand.follow(DECISIONS) as reader:
        for topic, values in encoded(commands):
            await stand.send([(topic, values)])
            end = (await stand.log.ends([topic]))[topic]
            while (entry := await last_entry(stand.log)) is None or entry.offsets.get(topic, 0) < end:
                await asyncio.sleep(0.2)
        await wait_for_messages(reader, decisions)
    scheduler.stop()


async def project(stand: Stand, url: str) -> float:
    newest = await last_entry(stand.log)
    with Database(url) as database:
        projector = stand.spawn(*EVENHAND, "projector", "--db", url)
        await said(projector, "projecting after")
        started = time.perf_counter()
        await eventually(lambda: newest and position_of(database).entry == newest.number, PATIENCE_SECONDS)
        seconds = time.perf_counter() - started
    projector.stop()
    return seconds


def kafka_bytes(stand: Stand, home: Path) -> dict[str, int]:
    segments = {topic: home.glob(f"**/{stand.log.name(topic)}-0/*.log") for topic in ALL_TOPICS}
    return {topic: sum(file.stat().st_size for file in files) for topic, files in segments.items()}


async def record_bytes(stand: Stand) -> dict[str, int]:
    """Before compression, which flatters a workload as regular as this one."""
    sizes = Counter[str]()
    ends = await stand.log.ends([JOURNAL, EVENTS])
    async with await stand.log.reader(dict.fromkeys(ends, 0)) as reader:
        async for records in reader.read_until(ends):
            for stored in records:
                sizes[stored.topic] += len(stored.value or b"")
    return sizes


def postgresql_bytes(url: str) -> dict[str, int]:
    with Database(url) as database:
        names = (table.name for table in TABLE_OF.values())
        return {name: execute(database, f"SELECT pg_total_relation_size('{name}')")[0][0] for name in names}


def per_ask(name: str, sizes: dict[str, int], counted: list[str], asks: int, most: int | None = None) -> Result:
    detail = ", ".join(f"{part} {size / asks:,.0f}" for part, size in sizes.items() if size >= asks)
    total = sum(sizes[part] for part in counted) / asks
    return Result(name, total, "bytes", f"at most {most:,}" if most else "", not most or total <= most, detail)


def back_up_and_prune(stand: Stand, url: str, asks: int) -> list[Result]:
    """Each by the CPU time of its command, which leaves out the servers'."""
    here, saved = ("--bus", stand.url, "--db", url), stand.home / "saved"
    copy = ("--bus", f"sqlite:///{stand.home}/log.db", "--db", f"sqlite:///{stand.home}/history.db")
    jobs = {"backup": (saved, *here), "restore": (saved, *copy), "prune": ("--before", "now", "--yes", *here)}
    results = []
    for name, arguments in jobs.items():
        before, started = sum(os.times()[2:4]), time.perf_counter()
        evenhand(name, *arguments, timeout=PATIENCE_SECONDS, check=True)
        rate, detail = asks / (sum(os.times()[2:4]) - before), f"{time.perf_counter() - started:.0f} s"
        results.append(Result(name, rate, "asks a CPU second", "", True, detail))
    size = sum(file.stat().st_size for file in saved.glob("*/*"))
    return [*results, Result("backup per finished ask", size / asks, "bytes", "", True)]


async def measure(server: str, url: str, kafka_home: Path, scale: float) -> list[Result]:
    commands = [parse_command(line) for line in flat(scale)]
    asks = [command for command in commands if isinstance(command, Ask)]
    count = len(asks)
    async with open_stand(server) as stand:
        await schedule(stand, commands, count)
        rate, theirs = count / await project(stand, url), yunikorn_rate()
        await schedule(stand, [Release(ask.application_id, ask.allocation_key) for ask in asks], count)
        release_rate = count / await project(stand, url)
        in_kafka, in_sql = kafka_bytes(stand, kafka_home), postgresql_bytes(url)
        uncompressed = await record_bytes(stand)
        upkeep = await asyncio.to_thread(back_up_and_prune, stand, url, count)
    ratio = rate / theirs
    detail = f"{rate:,.0f} allocations/s against {theirs:,.0f}; then {release_rate:,.0f} releases/s"
    return [
        Result("projector against YuniKorn", ratio, "x", f"at least {RATIO_MIN}", ratio >= RATIO_MIN, detail),
        per_ask("in Kafka per finished ask", in_kafka, [JOURNAL, EVENTS], count),
        per_ask("the same before compression", uncompressed, [JOURNAL, EVENTS], count),
        per_ask("PostgreSQL per finished ask, with indexes", in_sql, list(in_sql), count, SQL_BYTES_MAX),
        *upkeep,
    ]


def run(quick: bool) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        kafka_home, postgres_home = Path(folder, "kafka"), Path(folder, "postgres")
        with LocalKafka(kafka_home, heap="1g") as kafka, LocalPostgres(postgres_home) as postgres:
            migrate(postgres.url)
            return asyncio.run(measure(kafka.url, postgres.url, kafka_home, 0.5 if quick else 5))
