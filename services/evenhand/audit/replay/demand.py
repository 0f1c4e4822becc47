"""The demand in history, as commands that the simulator can run.

What was asked for arrives at its recorded time. What followed from the scheduler's decisions is made relative to them:
an allocation ends after its recorded run time, however late it starts. So lives may overlap that did not, and a name
that was used again gets its job's or application's number added.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from evenhand.audit.replay.jobs import Job, Place, Step, with_suffix
from evenhand.history import rows, tables
from evenhand.history.recorder import select_rows
from evenhand.model import commands
from evenhand.model.quantities import SECOND
from evenhand.wire import json
from evenhand.wire.script import ScriptLine

Lasting = TypeVar("Lasting", rows.Configuration, rows.Node, rows.Drain, rows.Application, rows.Ask)

# The phases in which what was live at the start of the window is set up.
_CONFIGURATION, _NODE, _APPLICATION, _RUNNING, _DRAIN, _WAITING = range(-6, 0)


class Demand:
    """A partition's demand up to `until`. With `since`, it begins with what was live then, running work in place."""

    def __init__(self, connection: sa.Connection, partition: str, since: int | None, until: int) -> None:
        self._connection = connection
        self._partition = partition
        self._since = -1 if since is None else since
        self._until = until
        # What a command file cannot say, for the lines given so far.
        self.updates: set[int] = set()  # the numbers of the lines that change an earlier job
        self.confirmations: dict[str, int] = {}  # by key: how long its owner took to confirm a requested release
        self.queues: dict[str, str | None] = {}  # by application: where it was placed
        apps = tables.applications
        names = sa.select(apps.c.application_id.label("name"), apps.c.application_number.label("number"))
        self._repeats = self._later_lives(self._keys()) | self._later_lives(names.where(self.in_window(apps)))

    def lines(self, configurations: bool) -> Iterator[ScriptLine]:
        """Each line is `at` its recorded time. `configurations` asks for the recorded ones among them."""
        kinds = [self._nodes(), self._drains(), self._applications(), self._jobs(True), self._jobs(False)]
        kinds += [self._configurations()] * configurations
        # A gang cannot be adopted. One that ran is placed anew, an instant before anything else may take its room.
        ran = sa.exists().where(self.in_window(tables.asks), self._ran_at_start(), tables.asks.c.gang_key.is_not(None))
        head_start = self._since >= 0 and bool(self._connection.scalar(sa.select(ran)))
        steps = heapq.merge(*map(_in_order, kinds), key=lambda step: step.place)
        for number, step in enumerate((step for step in steps if step.time <= self._until), 1):
            if step.update:
                self.updates.add(number)
            start = self._since + (head_start and step.place[0] > _RUNNING)
            yield ScriptLine(number, max(step.time, start), step.run_for, step.command)

    def in_window(self, table: sa.FromClause) -> sa.ColumnElement[bool]:
        lasts = sa.or_(table.c.to_ns.is_(None), table.c.to_ns > self._since)
        return sa.and_(table.c.partition == self._partition, table.c.from_ns <= self._until, lasts)

    def _rows(self, kind: type[Lasting], phase: int, *where: sa.ColumnElement[bool]) -> Iterator[tuple[Lasting, Place]]:
        table = tables.TABLE_OF[kind]
        for row in select_rows(self._connection, kind, self.in_window(table), *where, order=[table.c[1]]):
            yield row, ((phase, row.ordinal) if row.from_ns <= self._since else (row.ordinal, 0))

    def _keys(self) -> sa.SelectBase:
        """The `name` of each ask and gang, with the `number` of its job."""
        asks, gangs = tables.asks, tables.gangs
        job_id = sa.func.coalesce(asks.c.job_id, asks.c.allocation_id)
        own = sa.select(asks.c.allocation_key.label("name"), job_id.label("number")).where(self.in_window(asks))
        return own.union_all(sa.select(gangs.c.gang_key, gangs.c.job_id).where(self.in_window(gangs)))

    def _later_lives(self, names: sa.SelectBase) -> set[int]:
        """Applications and jobs draw their numbers from one series."""
        name, number = names.subquery().c
        lives = sa.select(
            number, sa.func.dense_rank().over(partition_by=name, order_by=number).label("turn")
        ).subquery()
        return set(self._connection.scalars(sa.select(lives.c.number).where(lives.c.turn > 1)))

    def _suffix(self, number: int) -> str:
        return f"#{number}" if number in self._repeats else ""

    def _configurations(self) -> Iterator[list[Step]]:
        for row, place in self._rows(rows.Configuration, _CONFIGURATION):
            yield [Step(place, row.from_ns, commands.Configure(row.text))]

    def _nodes(self) -> Iterator[list[Step]]:
        registered: dict[str, object] = {}
        for node, place in self._rows(rows.Node, _NODE):
            name, is_open = node.node_id, node.schedulable and not node.lapsed
            changes: list[commands.Command] = []
            common, hardware = (name, node.capacity, node.attributes, is_open), (node.devices, node.taints)
            if name not in registered:
                changes.append(commands.RegisterNode(*common, None, *hardware))
            if name in registered or node.occupied:
                changed = hardware if hardware != registered.get(name, hardware) else (None, None)
                changes.append(commands.UpdateNode(*common, node.occupied, *changed))
            registered[name] = hardware
            steps = [Step(place, node.from_ns, change) for change in changes]
            if node.to_ns is not None and node.end_ordinal is not None:
                del registered[name]
                steps.append(Step((node.end_ordinal, 0), node.to_ns, commands.RemoveNode(name)))
            yield steps

    def _drains(self) -> Iterator[list[Step]]:
        evictions: dict[str, int | None] = {}
        steps = []
        for drain, place in self._rows(rows.Drain, _DRAIN):
            name, due = drain.node_id, evictions.pop(drain.node_id, None)
            if drain.evict_ns is not None or due is None or due > drain.from_ns:  # Else its eviction made this row.
                wait = None if drain.evict_ns is None else max(drain.evict_ns - max(drain.from_ns, self._since), 0)
                command = commands.DrainNode(name, evict_after=None if wait is None else wait / SECOND)
                steps.append(Step(place, drain.from_ns, command))
            if drain.to_ns is not None and drain.end_ordinal is not None:
                steps.append(Step((drain.end_ordinal, 0), drain.to_ns, commands.DrainNode(name, drained=False)))
            else:
                evictions[name] = drain.evict_ns
        yield from ([step] for step in sorted(steps, key=lambda step: step.place))

    def _applications(self) -> Iterator[list[Step]]:
        """None is removed: its asks end one by one. One that was rejected had no asks, and is left out."""
        asking = self._time_spent_asking()
        for row, place in self._rows(rows.Application, _APPLICATION):
            if row.placeholder_timeout_ns is None or row.completing_timeout_ns is None:
                continue
            command = commands.SubmitApplication(
                application_id=with_suffix(row.application_id, self._suffix(row.application_number)),
                user=row.user_name,
                queue=row.requested_queue,
                groups=row.user_groups,
                tags=row.tags,
                placeholder_ask=row.placeholder_ask or None,
                gang_style="Hard" if row.hard else "Soft",
                placeholder_timeout=row.placeholder_timeout_ns / SECOND,
                completing_timeout=max(row.completing_timeout_ns, asking.get(row.application_number, 0)) / SECOND,
            )
            self.queues[command.application_id] = row.queue
            yield [Step(place, row.from_ns, command)]

    def _time_spent_asking(self) -> dict[int, int]:
        """An application whose work starts sooner must not complete before its last ask arrives.

        A gang is left as it was, since its `completingTimeout` also ends its leftover placeholders.
        """
        asks = tables.asks.c
        spent = sa.func.max(asks.from_ns) - sa.func.min(asks.from_ns)
        query = sa.select(asks.application_number, spent).where(self.in_window(tables.asks))
        query = query.group_by(asks.application_number).having(spent > 0, sa.func.count().filter(asks.placeholder) == 0)
        return {row[0]: row[1] for row in self._connection.execute(query)}

    def _ran_at_start(self) -> sa.ColumnElement[bool]:
        return sa.func.coalesce(tables.asks.c.allocated_ns, self._since + 1) <= self._since

    def _jobs(self, running: bool) -> Iterator[list[Step]]:
        """Those that ran when the window began, or else the others."""
        which = self._ran_at_start() if running else ~self._ran_at_start()
        given = set()
        for row, place in self._rows(rows.Ask, _RUNNING if running else _WAITING, which):
            number, lives = row.job_id or row.allocation_id, [row]
            if row.job_id is not None or row.requeued:
                if number in given:
                    continue
                given.add(number)
                lives = self._lives(number)
            if lives[0].allocation_id == row.allocation_id:
                job = Job(lives, self._versions(lives), self._gang(row), self._since, self._suffix(number), self._guess)
                self.confirmations.update(job.confirmations())
                application_id = with_suffix(row.application_id, self._suffix(row.application_number))
                yield job.steps(place, application_id, tuple(self._predecessors(row)))

    def _guess(self, row: rows.Ask) -> int | None:
        return self._mean_run_times.get(row.user_name) or self._mean_run_times.get(None)

    @cached_property
    def _mean_run_times(self) -> dict[str | None, int]:
        """Of the window's real asks that ended by themselves: for each user, and under None for all."""
        asks = tables.asks.c
        finished = ~asks.placeholder, asks.allocated_ns.is_not(None), asks.requested_ns.is_(None)
        query = sa.select(asks.user_name, sa.func.avg(asks.to_ns - asks.allocated_ns), sa.func.count())
        query = query.where(self.in_window(tables.asks), asks.end_cause == "RELEASED", *finished)
        found = [
            (user, round(mean), count) for user, mean, count in self._connection.execute(query.group_by("user_name"))
        ]
        means: dict[str | None, int] = {user: mean for user, mean, _ in found}
        if found:
            means[None] = sum(mean * count for _, mean, count in found) // sum(count for *_, count in found)
        return means

    def _lives(self, job_id: int) -> list[rows.Ask]:
        """Also those after the window, which tell how long the job runs."""
        asks = tables.asks.c
        sides = [
            (asks.partition == self._partition) & (column == job_id) for column in (asks.job_id, asks.allocation_id)
        ]
        found = {life.allocation_id: life for life in select_rows(self._connection, rows.Ask, sa.or_(*sides))}
        return [life for _, life in sorted(found.items()) if life.to_ns is None or life.to_ns > self._since]

    def _versions(self, lives: list[rows.Ask]) -> dict[int, list[rows.AskSize]]:
        table, found = tables.ask_sizes, defaultdict[int, list[rows.AskSize]](list)
        if changed := [life.allocation_id for life in lives if life.resized]:
            where = self.in_window(table), table.c.allocation_id.in_(changed)
            for version in select_rows(self._connection, rows.AskSize, *where, order=[table.c.ordinal + 0]):
                found[version.allocation_id].append(version)
        return found

    def _gang(self, member: rows.Ask) -> rows.Gang | None:
        if member.gang_key is None:
            return None
        its = tables.gangs.c.partition == self._partition, tables.gangs.c.job_id == member.job_id
        (gang,) = select_rows(self._connection, rows.Gang, *its)
        return gang

    def _predecessors(self, row: rows.Ask) -> Iterator[str]:
        """The keys in its `after`, as the replay names them. A job that had ended before the window is left out."""
        for key in row.other_fields.get("after", ()) if row.attempt == 1 else ():
            named = self._keys().subquery()
            earlier = named.c.name == key, named.c.number < (row.job_id or row.allocation_id)
            if (number := self._connection.scalar(sa.select(sa.func.max(named.c.number)).where(*earlier))) is not None:
                yield with_suffix(key, self._suffix(number))


def _in_order(lives: Iterable[list[Step]]) -> Iterator[Step]:
    """Lives come in the order of their first steps. Their later steps wait for their turn."""
    waiting: list[tuple[Place, int, Step]] = []
    arrival = count()
    for steps in lives:
        for step in steps:
            heapq.heappush(waiting, (step.place, next(arrival), step))
        while waiting and waiting[0][0] <= steps[0].place:
            yield heapq.heappop(waiting)[2]
    yield from (step for _, _, step in sorted(waiting))


def command_file(lines: Iterable[ScriptLine], start: int) -> Iterator[bytes]:
    """The lines of a command file, whose clock is 0 at `start`."""
    for line in lines:
        fields = {"at": (line.at - start) / SECOND, **msgspec.json.decode(json.encode(line.command))}
        if isinstance(line.command, commands.Ask | commands.AskGang):
            for part in (fields, *fields.get("members", ())):
                _shift_creation(part.get("tags", {}), start)
        if line.run_for is not None:
            fields["runFor"] = line.run_for / SECOND
        yield json.encode(fields) + b"\n"


def _shift_creation(tags: dict[str, Any], start: int) -> None:
    value = tags.get("creationTime", "")
    if value.isascii() and value.isdigit() and len(value) < 20:
        tags["creationTime"] = str(max(int(value) - start // SECOND, 0))
