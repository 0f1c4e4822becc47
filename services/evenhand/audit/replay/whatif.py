"""Replays the recorded demand under another configuration, and compares the outcome with history.

The replay is written to temporary tables, so that the same queries measure both sides.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Final, get_args

import sqlalchemy as sa
from msgspec.structs import replace

from evenhand import config
from evenhand.audit.answers import Comparison, Figures, QueueComparison, Rules
from evenhand.audit.queries import preemptions
from evenhand.audit.queries.scope import Scope, open_scope
from evenhand.audit.questions import Moment, QueueHistory
from evenhand.audit.replay.demand import Demand, command_file
from evenhand.audit.tenancy.redaction import Tenant, redacted_lines
from evenhand.config.switching import with_rules
from evenhand.engine import Outcome
from evenhand.history import Database, tables
from evenhand.history.recorder import Batch, Recorder
from evenhand.history.scratch import scratch_history
from evenhand.history.totals import lineage
from evenhand.model.commands import Configure
from evenhand.model.errors import Refused
from evenhand.model.messages import Reply
from evenhand.model.quantities import SECOND
from evenhand.present.periods import notes_on_end
from evenhand.present.times import format_time
from evenhand.present.words import counted
from evenhand.simulation import Simulation
from evenhand.wire.script import ScriptLine

_OUTCOMES_PER_WRITE: Final = 2_000


class _Replay(Simulation):
    def __init__(
        self, demand: Demand, config_text: str | None, rules: Rules | None, scope: Scope, confirm_after: int
    ) -> None:
        lines = (_under(rules, line) for line in demand.lines(configurations=config_text is None))
        super().__init__(lines, config_text, scope.until, confirm_after, scope.freshness.partition)
        self._demand = demand

    def confirmation_delay(self, key: str) -> int | None:
        return self._demand.confirmations.pop(key, super().confirmation_delay(key))

    def wants(self, line: ScriptLine) -> bool:
        """An update of an ask that has already ended here would be a new ask."""
        state, key = self.engine.state, getattr(line.command, "allocation_key", None)
        return line.number not in self._demand.updates or key in state.asks or key in state.gangs


def _under(rules: Rules | None, line: ScriptLine) -> ScriptLine:
    if rules is None or not isinstance(line.command, Configure):
        return line
    return replace(line, command=Configure(with_rules(line.command.config, rules)))


def whatif(
    database: Database,
    partition: str,
    config_text: str | None,
    since: Moment = None,
    until: Moment = None,
    advance: Callable[[int], None] | None = None,
    rules: Rules | None = None,
) -> Comparison:
    """Without a `config_text`, the recorded configurations are replayed. `rules` overrides their `scheduling.rules`."""
    if rules not in (None, *get_args(Rules)):
        raise Refused(f"rules must be {' or '.join(get_args(Rules))}")
    if config_text is not None:
        own_rules = config.partition_of(config.load(config_text), partition).settings.own_rules
        config_text = with_rules(config_text, rules) if rules else config_text
        rules = rules or ("evenhand" if own_rules else "yunikorn")
    with database.read() as connection, scratch_history() as scratch:
        scope, demand = _demand(connection, partition, since, until)
        if rules == "yunikorn" and (gangs := _count(demand, scope, tables.gangs)):
            raise Refused(f"the window has {counted(gangs, 'gang')}, and AskGang needs scheduling.rules: evenhand")
        confirm_after = _usual_confirmation(scope)
        replay = _Replay(demand, config_text, rules, scope, confirm_after)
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


def _count(demand: Demand, scope: Scope, table: sa.Table) -> int:
    return scope.connection.execute(sa.select(sa.func.count()).where(demand.in_window(table))).scalar_one()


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
    """Returns what there is to say about what the configuration turned away."""
    recorder, refused = Recorder(scratch, partition), Counter[str]()
    while some := list(islice(outcomes, _OUTCOMES_PER_WRITE)):
        replies = (message for outcome in some for message in outcome.messages if type(message) is Reply)
        refused.update(reply.reason for reply in replies if reply.code == "limit")
        numbered = enumerate(some, recorder.position.entry + 1)
        recorder.record(scratch, [Batch("", number, one.time, one.facts, (), 0, 0) for number, one in numbered])
        if advance is not None:
            advance(len(some))
    rejection = tables.applications.c.rejection
    count, example = scratch.execute(sa.select(sa.func.count(rejection), sa.func.min(rejection))).one()
    notes = (
        [f"The replay rejected {counted(refused.total(), 'command')} for a limit. One: {min(refused)}"]
        if refused
        else []
    )
    if count:
        notes.append(f"The replay rejected {count:,} of the applications, and so lacks their asks. One: {example}")
    return notes


def _measure(connection: sa.Connection, demand: Demand, scope: Scope) -> dict[str, Figures]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    longest: Counter[str] = Counter()
    for row in connection.execute(_waits(demand, scope)):
        for path in lineage(row.queue):
            counts[path].update({name: int(value) for name, value in row._asdict().items() if name != "queue"})
            longest[path] = max(longest[path], row.longest)
    capacity = _integral(connection, demand, scope, tables.capacities, sa.literal("root"), "capacity")["root"]
    used = _integral(connection, demand, scope, tables.queue_usage, tables.queue_usage.c.path, "allocated")
    lost = _hours_lost(dataclasses.replace(scope, connection=connection, since=scope.start, cut=None))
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
            hours_lost={name: round(hours, 6) for name, hours in sorted(lost[path].items())},
            timed_out=own["timed_out"],
        )
        for path, own in counts.items()
    }


def _hours_lost(scope: Scope) -> defaultdict[str, defaultdict[str, float]]:
    lost: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for taking in preemptions.sums(scope, tables.preemptions.c.from_ns >= scope.start, work_since=scope.start):
        for path in lineage(taking.from_queue):
            for name, hours in taking.hours_lost.items():
                lost[path][name] += hours
    return lost


def _waits(demand: Demand, scope: Scope) -> sa.Executable:
    """A job counts once. Its wait is that of all its attempts, and a gang's is the mean over its members."""
    asks, until, count = tables.asks.c, scope.until, sa.func.count().filter
    waited_to = sa.func.coalesce(asks.allocated_ns, asks.to_ns, until + 1)
    waited = _clipped(waited_to, scope) - _clipped(asks.from_ns, scope)
    preempted = sa.and_(asks.request_cause.in_(["PREEMPTED", "EVICTED"]), asks.requested_ns.between(scope.start, until))
    members = sa.func.count(sa.func.coalesce(asks.rank, 0).distinct())
    timed_out = sa.and_(~asks.placeholder, asks.end_cause == "GANG_TIMEOUT", asks.to_ns <= until)
    each = sa.select(
        asks.queue,
        count(asks.allocated_ns <= until).label("started"),
        count(waited_to > until).label("waiting"),
        count(preempted).label("preempted"),
        count(timed_out).label("timed_out"),
        sa.cast(sa.func.sum(sa.cast(waited, sa.Double)) / members, sa.BigInteger).label("waited"),
    )
    job = each.where(demand.in_window(tables.asks)).group_by(
        asks.queue, sa.func.coalesce(asks.job_id, asks.allocation_id)
    )
    jobs = job.subquery().c
    return sa.select(
        jobs.queue,
        sa.func.count().label("asks"),
        count(jobs.started > 0).label("started"),
        count(jobs.waiting > 0).label("still_waiting"),
        sa.func.sum(jobs.preempted).label("preempted"),
        sa.func.sum(jobs.timed_out).label("timed_out"),
        sa.func.sum(jobs.waited // 1000).label("waited_us"),  # Nanoseconds would overflow SQLite's sum.
        sa.func.max(jobs.waited).label("longest"),
    ).group_by(jobs.queue)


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
    never_ran = asks.allocated_ns.is_(None) & (asks.to_ns.is_(None) | (asks.end_cause == "GANG_TIMEOUT"))
    last = ~asks.requeued
    cases = {
        "were preempted, so their full run time is unknown: each runs for as long as it did": (
            last & (asks.termination_type == "PREEMPTED_BY_SCHEDULER")
        ),
        "lost their node, so their full run time is unknown: each runs for as long as it did": (
            last & (asks.termination_type == "NODE_REMOVED")
        ),
        "were requeued: each job is asked for once, and runs for as long as its longest attempt did": asks.requeued,
        "were members of gangs: each runs for as long as the longest member did": last & asks.gang_key.is_not(None),
        "still run, so their run time is unknown: once started, each runs to the end": (
            asks.allocated_ns.is_not(None) & asks.to_ns.is_(None)
        ),
        "never ran, so their run time is a guess: the mean of their user's, or else of everyone's": (
            never_ran & ~asks.placeholder
        ),
        "timed out with their gang, which cut their recorded wait short: a replay that runs them does more work": (
            ~asks.placeholder & (asks.end_cause == "GANG_TIMEOUT")
        ),
        "were withdrawn, or failed with a dependency: each ends at its recorded time, started or not": sa.and_(
            asks.allocated_ns.is_(None), asks.termination_type == "STOPPED_BY_RM"
        ),
        "were resized or updated: each change comes at its recorded time": asks.resized,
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
    if count := _count(demand, scope, tables.quarantines):
        yield f"A replay has no exit codes and no leases, so it lacks the window's {counted(count, 'quarantine')}."
