"""The first page of `events` under each filter, among 10 million events against among 1 million.

The database makes the events up itself, as release 0.1 stored them, and they are migrated. They are in the proportions
of a cluster with 200 queues and 5,000 nodes. One user and one team appear only in the newest tenth, and one detail is
rare: those are what a careless plan would scan for.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import sqlalchemy as sa

from benchmarks.result import Result
from evenhand.audit import Audit
from evenhand.audit.questions import Events
from evenhand.history import Database, tables
from evenhand.history.migrate import migrate
from evenhand.local.postgres import LocalPostgres
from tests.history import runs
from tests.history.old_tables import copy_to_old_tables
from tests.history.support import execute, fill

RATIO_MAX = 2
ROUNDS = 50
NANOS_PER_EVENT = 1_000_000

# An ask has 5 events, of which two are its node's, and an application has 50 asks.
EVENTS = """
INSERT INTO events (partition, sequence, time_ns, type, object_id, reference_id, change_type, change_detail, message,
                    resource, queue, application_id, user_name, node_id, allocation_key, allocation_id)
SELECT 'default', n, (n + n % 5 % 2) * {step}, CASE WHEN on_node THEN 'NODE' ELSE 'APP' END,
       CASE WHEN on_node THEN node ELSE 'app-' || app END, 'ask-' || ask,
       CASE WHEN n % 5 < 3 THEN 'ADD' ELSE 'REMOVE' END,
       CASE WHEN on_node THEN 'NODE_ALLOC' WHEN n % 5 = 0 THEN 'APP_REQUEST' WHEN n % 5 = 1 THEN 'APP_ALLOC'
            WHEN ask % 1000 = 3 THEN 'ALLOC_PREEMPT' ELSE 'ALLOC_CANCEL' END,
       '', '{{"memory": 1073741824, "vcore": 1000}}',
       CASE WHEN late THEN 'root.late.team0' ELSE 'root.org' || (app % 20) || '.team' || (app / 20 % 10) END,
       'app-' || app, CASE WHEN late THEN 'newcomer' ELSE 'user-' || (app % 97) END,
       CASE WHEN n % 5 > 0 THEN node END, 'ask-' || ask, ask
FROM (SELECT n, n / 5 AS ask, n / 250 AS app, n % 5 IN (2, 4) AS on_node, 'node-' || (n / 5 * 7 % 5000) AS node,
             n >= {count} / 10 * 9 AND n % 500 < 250 AS late FROM {numbers}) made
"""
ASKS = """
INSERT INTO asks (partition, allocation_id, ordinal, from_ns, to_ns, allocation_key, application_id, application_number,
                  queue, user_name, resource, group_id, created_ns, priority, placeholder, originator,
                  allow_preempt_self, allow_preempt_other, node_selector, tags, resized, adopted)
SELECT partition, allocation_id, sequence, time_ns, time_ns, allocation_key, application_id, 0, queue, user_name,
       resource, 0, time_ns, 0, false, false, true, true, '{}', '{}', false, false
FROM events WHERE sequence % 5 = 0 OR sequence = 1
"""
NUMBERS = {
    "postgresql": "generate_series(CAST(1 AS bigint), {count}) AS n",
    "sqlite": "(WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {count}) SELECT n FROM up)",
}


def filters(count: int) -> dict[str, Events]:
    middle, app, key = count // 2 * NANOS_PER_EVENT, f"app-{count // 500}", f"ask-{count // 10}"
    return {
        "none": Events(),
        "newest": Events(newest_first=True),
        "key": Events(key=key),
        "application": Events(app=app),
        "node": Events(node="node-7"),
        "user": Events(user="user-3"),
        "new user": Events(user="newcomer"),
        "rare detail": Events(detail="ALLOC_PREEMPT"),
        "absent detail": Events(detail="ALLOC_TIMEOUT"),
        "leaf": Events(queue="root.org3.team3"),
        "subtree": Events(queue="root.org3"),
        "new subtree": Events(queue="root.late"),
        "subtree, newest": Events(queue="root.org3", newest_first=True),
        "root": Events(queue="root"),
        "since": Events(since=middle),
        "until, newest": Events(until=middle, newest_first=True),
        "subtree since": Events(queue="root.org3", since=middle),
        "user since": Events(user="user-3", since=middle),
    }


def make_history(url: str, count: int) -> float:
    """Makes it as release 0.1 stored it, and returns the seconds that its migration took."""
    teams = [runs.queue(f"team{number}") for number in range(10)]
    config = runs.queues_yaml(*(runs.queue(name, *teams) for name in ["late", *(f"org{n}" for n in range(20))]))
    app = filters(count)["application"].app
    with Database("sqlite:///:memory:") as real, Database(url) as database:
        migrate(real)  # A real run gives the queues, and the names that are looked up.
        fill(real, runs.run([runs.node("node-7", {"vcore": 1}), runs.app(app, "root.late.team0")], config))
        copy_to_old_tables(real, database)
        numbers = NUMBERS["postgresql" if database.postgresql else "sqlite"].format(count=count)
        with database.write() as connection:
            connection.execute(sa.delete(tables.events))
            connection.execute(sa.text(EVENTS.format(step=NANOS_PER_EVENT, count=count, numbers=numbers)))
            connection.execute(sa.text(ASKS))
            connection.execute(sa.update(tables.positions).values(time_ns=count * NANOS_PER_EVENT))
        analyse(database)
        before, started = summary(database), time.perf_counter()
        migrate(database)
        seconds = time.perf_counter() - started
        analyse(database)
        if summary(database) != before:
            raise AssertionError("the migration changed the events")
    return seconds


def analyse(database: Database) -> None:
    if database.postgresql:  # As autovacuum would soon.
        execute(database, "ANALYZE")


def summary(database: Database) -> int:
    """A checksum of every column of every event, in any order."""
    with database.read(patient=True) as connection:
        columns = ", ".join(f"CAST({name} AS text)" for name in tables.events.c.keys())  # noqa: SIM118
        found = connection.execute(sa.text(f"SELECT {columns} FROM events").execution_options(yield_per=10_000))
        return sum(hash(tuple(row)) for row in found)


@contextmanager
def postgresql_urls(home: Path) -> Iterator[list[str]]:
    settings = {"fsync": "off", "wal_level": "minimal", "max_wal_senders": "0", "maintenance_work_mem": "512MB"}
    with LocalPostgres(home, settings) as server:
        yield [f"{server.url}?schema={name}" for name in ("small", "large")]


@contextmanager
def sqlite_urls(home: Path) -> Iterator[list[str]]:
    yield [f"sqlite:///{home}/{name}.db" for name in ("small", "large")]


def best_seconds(urls: list[str], counts: list[int]) -> dict[str, list[float]]:
    """The two sizes take turns, so that both meet the same noise, which only ever adds time."""
    with ExitStack() as stack:
        sides = [(stack.enter_context(Audit(url)), filters(count)) for url, count in zip(urls, counts, strict=True)]
        best = {}
        for name in sides[0][1]:
            times: list[list[float]] = [[], []]
            for _ in range(ROUNDS):
                for own, (audit, questions) in zip(times, sides, strict=True):
                    started = time.perf_counter()
                    page = audit.answer(questions[name])
                    own.append(time.perf_counter() - started)
                    if bool(page.rows) == (name == "absent detail"):
                        raise AssertionError(f"the filter '{name}' found {len(page.rows)} events")
            best[name] = [min(own) for own in times]
        return best


def run(quick: bool) -> list[Result]:
    counts = [100_000, 1_000_000] if quick else [1_000_000, 10_000_000]
    results = []
    for kind, open_urls in {"PostgreSQL": postgresql_urls, "SQLite": sqlite_urls}.items():
        with tempfile.TemporaryDirectory() as home, open_urls(Path(home)) as urls:
            seconds = [make_history(url, count) for url, count in zip(urls, counts, strict=True)]
            best = best_seconds(urls, counts)
        migrations = "; ".join(f"{count:,} in {took:.0f} s" for count, took in zip(counts, seconds, strict=True))
        results.append(Result(f"migration on {kind}", counts[1] / seconds[1], "events/s", "", True, migrations))
        worst = max(large / small for small, large in best.values())
        times = "; ".join(f"{name} {small * 1e3:.1f}, {large * 1e3:.1f}" for name, (small, large) in best.items())
        detail = f"best ms among {counts[0]:,} and {counts[1]:,}: {times}"
        name = f"first page of events on {kind}, worst filter"
        results.append(Result(name, worst, "x", f"at most {RATIO_MAX}", worst <= RATIO_MAX, detail))
    return results
