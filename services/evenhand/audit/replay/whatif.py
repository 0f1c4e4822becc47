"""Replays the recorded demand under another configuration, and compares the outcome with history.

The replay is written to temporary tables, so that the same queries measure both sides.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Final

import sqlalchemy as sa

from evenhand import config
from evenhand.audit.answers import Comparison, Figures, QueueComparison
from evenhand.audit.queries.scope import Scope, open_scope
from evenhand.audit.questions import Moment, QueueHistory
from evenhand.audit.replay.demand import Demand, command_file
from evenhand.audit.tenancy.redaction import Tenant, redacted_lines
from evenhand.engine import Outcome
from evenhand.history import Database, tables
from evenhand.history.recorder import Batch, Recorder
from evenhand.history.scratch import scratch_history
from evenhand.history.totals import lineage
from evenhand.model.commands import Ask
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND
from evenhand.present.periods import notes_on_end
from evenhand.present.times import format_time
from evenhand.simulation import Simulation
from evenhand.wire.script import ScriptLine

_OUTCOMES_PER_WRITE: Final = 2_000


class _Replay(Simulation):
    def __init__(self, demand: Demand, config_text: str | None, scope: Scope, confirm_after: int) -> None:
        lines = demand.lines(configurations=config_text is None)
        super().__init__(lines, config_text, scope.until, confirm_after, scope.freshness.partition)
        self._demand = demand

    def confirmation_delay(self, key: str) -> int | None:
        return self._demand.confirmations.pop(key, super().confirmation_delay(key))

    def wants(self, line: ScriptLine) -> bool:
        """An update of an ask that has already ended here would be a new ask."""
        command, asks = line.command, self.engine.state.asks
        return not (line.number in self._demand.updates and type(command) is Ask and command.allocation_key not in asks)


def whatif(
    database: Database,
    partition: str,
    config_text: str | None,
    since: Moment = None,
    until: Moment = None,
    advance: Callable[[int], None] | None = None,
) -> Comparison:
    """Without a `config_text`, the recorded configurations are replayed, which shows how faithful a replay is."""
    if config_text is not None:
        config.partition_of(config.load(config_text), partition)
    with database.read() as connection, scratch_history() as scratch:
        scope, demand = _demand(connection, partition, since, until)
        confirm_after = _usual_confirmation(scope)
        replay = _Replay(demand, config_text, scope, confirm_after)
        refusals = _record(scratch, scope.freshness.partition, iter(replay), advance)
        recorded, replayed = (_measure(side, demand, scope) for side in (connection, scratch))
        queues = sorted(recorded | replayed, key=lambda path: path.split("."))
        return Comparison(
            scope.freshness,
            scope.start,
            scope.until,
            tuple(QueueComparison(q, recorded.get(q, Figures()), replayed.get(q, Figures())) for q in queues),
            (*notes_on_end(until), *_assumptions(scope, demand, confirm_after), *refusals),
        )


def export(
    database: Database,
    partition: str,
    since: Moment = None,
    until: Moment = None,
    configurations: bool = True,
    tenant: Tenant | None = None,
) -> Iterator[bytes]:
    """The demand that `whatif` replays, as the lines of a command file."""
    with database.read() as connection:
        scope, demand = _demand(connection, partition, since, until)
        lines = demand.lines(configurations and tenant is None)
        yield from command_file(lines if tenant is None else redacted_lines(tenant, lines, demand.queues), scope.start)


def _demand(connection: sa.Connection, partition: str, since: Moment, until: Moment) -> tuple[Scope, Demand]:
    scope = open_scope(connection, partition, QueueHistory(queue="root", since=since, until=until))
    if scope.start > scope.until:
        raise Refused("history has nothing in that window")
    midway = scope.start > scope.freshness.first_nano or scope.freshness.pruned
    return scope, Demand(connection, scope.freshness.partition, scope.start if midway else None, scope.until)


def _usual_confirmation(scope: Scope) -> int:
    """The median time from a requested release to its confirmation."""
    asks = tables.asks.c
    delay = asks.to_ns - asks.requested_ns
    confirmed = sa.select(delay).where(scope.overlaps(tables.asks), asks.requested_ns.is_not(None))
    confirmed = confirmed.where(asks.end_cause == "RELEASED")
    count = scope.connection.scalar(sa.select(sa.func.count()).select_from(confirmed.subquery())) or 0
    median: int | None = scope.connection.scalar(confirmed.order_by(delay).offset(count // 2).limit(1))
    return SECOND if median is None else median


def _record(
    scratch: sa.Connection, partition: str, outcomes: Iterator[Outcome], advance: Callable[[int], None] | None
) -> list[str]:
    """Returns what there is to say about applications that the configuration turned away."""
    recorder = Recorder(scratch, partition)
    while some := list(islice(outcomes, _OUTCOMES_PER_WRITE)):
        numbered = enumerate(some, recorder.position.entry + 1)
        recorder.record(scratch, [Batch("", number, one.time, one.facts, (), 0, 0) for number, one in numbered])
        if advance is not None:
            advance(len(some))
    rejection = tables.applications.c.rejection
    count, example = scratch.execute(sa.select(sa.func.count(rejection), sa.func.min(rejection))).one()
    return [f"The replay rejected {count:,} of the applications, and so lacks their asks. One: {example}"] * (count > 0)


def _measure(connection: sa.Connection, demand: Demand, scope: Scope) -> dict[str, Figures]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    longest: Counter[str] = Counter()
    for row in connection.execute(_waits(demand, scope)):
        for path in lineage(row.queue):
            counts[path].update({name: int(value) for name, value in row._asdict().items() if name != "queue"})
            longest[path] = max(longest[path], row.longest)
    capacity = _integral(connection, demand, scope, tables.capacities, sa.literal("root"), "capacity")["root"]
    used = _integral(connection, demand, scope, tables.queue_usage, tables.queue_usage.c.path, "allocated")
    return {
        path: Figures(
            asks=own["asks"],
            started=own["started"],
            still_waiting=own["still_waiting"],
            mean_wait=round(own["waited_us"] / own["asks"] / 10**6, 3),
            longest_wait=round(longest[path] / SECOND, 3),
            preempted=own["preempted"],
            utilisation={
                name: round(amount / capacity[name], 4) for name, amount in sorted(used[path].items()) if capacity[name]
            },
        )
        for path, own in counts.items()
    }


def _waits(demand: Demand, scope: Scope) -> sa.Executable:
    asks, until, counted = tables.asks.c, scope.until, sa.func.count().filter
    waited_to = sa.func.coalesce(asks.allocated_ns, asks.to_ns, until + 1)
    waited = _clipped(waited_to, scope) - _clipped(asks.from_ns, scope)
    preempted = sa.and_(asks.request_cause == "PREEMPTED", asks.requested_ns.between(scope.start, until))
    return (
        sa.select(
            asks.queue,
            sa.func.count().label("asks"),
            counted(asks.allocated_ns <= until).label("started"),
            counted(waited_to > until).label("still_waiting"),
            counted(preempted).label("preempted"),
            sa.func.sum(waited // 1000).label("waited_us"),  # Nanoseconds would overflow SQLite's sum.
            sa.func.max(waited).label("longest"),
        )
        .where(demand.in_window(tables.asks))
        .group_by(asks.queue)
    )


def _clipped(time: sa.ColumnElement[int], scope: Scope) -> sa.ColumnElement[int]:
    start, until = (sa.literal(moment, sa.BigInteger) for moment in (scope.start, scope.until))
    return sa.case((time < start, start), (time > until, until), else_=time)


def _integral(
    connection: sa.Connection, demand: Demand, scope: Scope, table: sa.Table, by: sa.ColumnElement[str], amounts: str
) -> defaultdict[str, Counter[str]]:
    """A column of resources, times the nanoseconds for which each row held within the window."""
    held = _clipped(sa.func.coalesce(table.c.to_ns, scope.until), scope) - _clipped(table.c.from_ns, scope)
    query = sa.select(by, table.c[amounts], held).where(demand.in_window(table))
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for key, resource, time in connection.execute(query.execution_options(yield_per=_OUTCOMES_PER_WRITE)):
        if time:
            totals[key].update({name: amount * time for name, amount in resource.items_stored})
    return totals


def _assumptions(scope: Scope, demand: Demand, confirm_after: int) -> Iterable[str]:
    asks = tables.asks.c
    unknown = sa.or_(asks.to_ns.is_(None), sa.and_(asks.allocated_ns.is_(None), asks.end_cause == "GANG_TIMEOUT"))
    cases = {
        "were preempted, so their full run time is unknown: each runs for as long as it did": (
            asks.request_cause == "PREEMPTED"
        ),
        "lost their node, so their full run time is unknown: each runs for as long as it did": (
            asks.termination_type == "NODE_REMOVED"
        ),
        "have not ended or never ran, so their run time is unknown: once started, each runs to the end": unknown,
        "were withdrawn while waiting: each ends at its recorded time, started or not": sa.and_(
            asks.allocated_ns.is_(None), asks.termination_type == "STOPPED_BY_RM"
        ),
        "were resized: each change comes at its recorded time": asks.resized,
        "were live before the window: each arrives at its start, on its node if it ran": asks.from_ns < scope.start,
    }
    query = sa.select(*(sa.func.count().filter(case) for case in cases.values())).where(demand.in_window(tables.asks))
    if scope.is_pruned(scope.since or 0):
        yield f"History before {format_time(scope.start)} was pruned, so the replay begins then."
    yield "Asks and nodes arrive at their recorded times, even those that were a reaction to a decision."
    yield f"Owners confirm each requested release as fast as they did, and a new one in {confirm_after / SECOND:.3g} s."
    for text, count in zip(cases, scope.connection.execute(query).one(), strict=True):
        if count:
            yield f"{count:,} of the asks {text}."
