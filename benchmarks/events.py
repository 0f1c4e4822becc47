"""The first page of `events` under each filter, among 10 million events against among 1 million.

The database makes the events up itself, in the proportions of a cluster with 200 queues and 5,000 nodes. One user and
one team appear only in the newest tenth, and one detail is rare: those are what a careless plan would scan for.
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
from tests.history.support import execute, fill

RATIO_MAX = 2
ROUNDS = 50
NANOS_PER_EVENT = 1_000_000

# An ask has 5 events, and an application 50 asks.
EVENTS = """
INSERT INTO events (partition, sequence, time_ns, type, object_id, reference_id, change_type, change_detail, message,
                    resource, queue, application_id, user_name, node_id, allocation_key, allocation_id)
SELECT 'default', n, n * {step}, 'APP', 'app-' || app, 'ask-' || ask, 'ADD',
       CASE WHEN n % 5003 = 0 THEN 'ALLOC_PREEMPT' WHEN n = ask * 5 THEN 'APP_REQUEST' ELSE 'APP_ALLOC' END,
       '', '{{"memory": 1073741824, "vcore": 1000}}',
       CASE WHEN late THEN 'root.late.team0' ELSE 'root.org' || (app % 20) || '.team' || (app / 20 % 10) END,
       'app-' || app, CASE WHEN late THEN 'newcomer' ELSE 'user-' || (app % 97) END,
       CASE WHEN n > ask * 5 THEN 'node-' || (ask * 7 % 5000) END, 'ask-' || ask, ask
FROM (SELECT n, n / 5 AS ask, n / 250 AS app, n > {count} / 10 * 9 AND n % 500 < 250 AS late FROM {numbers}) made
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


def make_history(url: str, count: int) -> None:
    """A real run gives the queues, and the names that are looked up. Indexes are cheapest to build afterwards."""
    teams = [runs.queue(f"team{number}") for number in range(10)]
    config = runs.queues_yaml(*(runs.queue(name, *teams) for name in ["late", *(f"org{n}" for n in range(20))]))
    app, key = filters(count)["application"].app, filters(count)["key"].key
    names = [runs.node("node-7", {"vcore": 1}), runs.app(app, "root.late.team0"), runs.ask(app, key, {"vcore": 1})]
    with Database(url) as database:
        migrate(database)
        fill(database, runs.run(names, config))
        with database.write() as connection:
            connection.execute(sa.delete(tables.events))
            for index in tables.events.indexes:
                index.drop(connection)
            numbers = NUMBERS[connection.dialect.name].format(count=count)
            connection.execute(sa.text(EVENTS.format(step=NANOS_PER_EVENT, count=count, numbers=numbers)))
            for index in tables.events.indexes:
                index.create(connection)
            connection.execute(sa.update(tables.positions).values(time_ns=count * NANOS_PER_EVENT))
        if database.postgresql:  # As autovacuum would soon.
            execute(database, "ANALYZE")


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
            for url, count in zip(urls, counts, strict=True):
                make_history(url, count)
            best = best_seconds(urls, counts)
        worst = max(large / small for small, large in best.values())
        times = "; ".join(f"{name} {small * 1e3:.1f}, {large * 1e3:.1f}" for name, (small, large) in best.items())
        detail = f"best ms among {counts[0]:,} and {counts[1]:,}: {times}"
        name = f"first page of events on {kind}, worst filter"
        results.append(Result(name, worst, "x", f"at most {RATIO_MAX}", worst <= RATIO_MAX, detail))
    return results
