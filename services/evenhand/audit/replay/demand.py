"""The demand in history, as commands that the simulator can run.

What was asked for arrives at its recorded time. What followed from the scheduler's decisions is made relative to them:
an allocation ends after its recorded run time, however late it starts. So lives may overlap that did not, and a name
that was used again gets its life's number added.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.history import rows, tables
from evenhand.history.recorder import select_rows
from evenhand.history.specs import spec_in
from evenhand.model import commands, limits
from evenhand.model.quantities import SECOND
from evenhand.wire import json
from evenhand.wire.script import ScriptLine

Lasting = TypeVar("Lasting", rows.Configuration, rows.Node, rows.Application, rows.Ask)
Place: TypeAlias = tuple[int, int]  # An ordinal, or a phase and an ordinal.

# The phases in which what was live at the start of the window is set up.
_CONFIGURATION, _NODE, _APPLICATION, _ASK = range(-4, 0)
_BY_OWNER: Final = ("RELEASED", "APPLICATION_REMOVED")


class _Step(NamedTuple):
    place: Place
    time: int
    command: commands.Command
    run_for: int | None = None
    update: bool = False  # of an ask that is meant to be live


class Demand:
    """A partition's demand up to `until`. With `since`, it begins with what was live then, running work in place."""

    def __init__(self, connection: sa.Connection, partition: str, since: int | None, until: int) -> None:
        self._connection = connection
        self._partition = partition
        self._since = -1 if since is None else since
        self._until = until
        # What a command file cannot say, for the lines given so far.
        self.updates: set[int] = set()  # the numbers of the lines that change an earlier ask
        self.confirmations: dict[str, int] = {}  # by key: how long its owner took to confirm a requested release
        self.queues: dict[str, str | None] = {}  # by application: where it was placed
        self._repeats = self._later_lives(tables.asks, "allocation_key") | self._later_lives(
            tables.applications, "application_id"
        )

    def lines(self, configurations: bool) -> Iterator[ScriptLine]:
        """Each line is `at` its recorded time. `configurations` asks for the recorded ones among them."""
        kinds = [self._nodes(), self._applications(), self._asks(), self._configurations() if configurations else ()]
        steps = heapq.merge(*map(_in_order, kinds), key=lambda step: step.place)
        for number, step in enumerate((step for step in steps if step.time <= self._until), 1):
            if step.update:
                self.updates.add(number)
            yield ScriptLine(number, max(step.time, self._since), step.run_for, step.command)

    def in_window(self, table: sa.FromClause) -> sa.ColumnElement[bool]:
        lasts = sa.or_(table.c.to_ns.is_(None), table.c.to_ns > self._since)
        return sa.and_(table.c.partition == self._partition, table.c.from_ns <= self._until, lasts)

    def _rows(self, kind: type[Lasting], phase: int) -> Iterator[tuple[Lasting, Place]]:
        table = tables.TABLE_OF[kind]
        for row in select_rows(self._connection, kind, self.in_window(table), order=[table.c[1]]):
            yield row, ((phase, row.ordinal) if row.from_ns <= self._since else (row.ordinal, 0))

    def _later_lives(self, table: sa.Table, name: str) -> set[int]:
        """Applications and asks draw their numbers from one series."""
        turn = sa.func.row_number().over(partition_by=table.c[name], order_by=table.c[1])
        lives = sa.select(table.c[1].label("number"), turn.label("turn")).where(self.in_window(table)).subquery()
        return set(self._connection.scalars(sa.select(lives.c.number).where(lives.c.turn > 1)))

    def _name(self, name: str, number: int) -> str:
        if number not in self._repeats:
            return name
        suffix = f"#{number}"
        return name[: limits.NAME_LENGTH_MAX - len(suffix)] + suffix

    def _configurations(self) -> Iterator[list[_Step]]:
        for row, place in self._rows(rows.Configuration, _CONFIGURATION):
            yield [_Step(place, row.from_ns, commands.Configure(row.text))]

    def _nodes(self) -> Iterator[list[_Step]]:
        registered = set()
        for node, place in self._rows(rows.Node, _NODE):
            name, is_open = node.node_id, node.schedulable and not node.lapsed
            changes: list[commands.Command] = []
            if name not in registered:
                changes.append(commands.RegisterNode(name, node.capacity, node.attributes, is_open))
            if name in registered or node.occupied:
                changes.append(commands.UpdateNode(name, node.capacity, node.attributes, is_open, node.occupied))
            registered.add(name)
            steps = [_Step(place, node.from_ns, change) for change in changes]
            if node.to_ns is not None and node.end_ordinal is not None:
                registered.remove(name)
                steps.append(_Step((node.end_ordinal, 0), node.to_ns, commands.RemoveNode(name)))
            yield steps

    def _applications(self) -> Iterator[list[_Step]]:
        """None is removed: its asks end one by one. One that was rejected had no asks, and is left out."""
        asking = self._time_spent_asking()
        for row, place in self._rows(rows.Application, _APPLICATION):
            if row.placeholder_timeout_ns is None or row.completing_timeout_ns is None:
                continue
            command = commands.SubmitApplication(
                application_id=self._name(row.application_id, row.application_number),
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
            yield [_Step(place, row.from_ns, command)]

    def _time_spent_asking(self) -> dict[int, int]:
        """An application whose work starts sooner must not complete before its last ask arrives.

        A gang is left as it was, since its `completingTimeout` also ends its leftover placeholders.
        """
        asks = tables.asks.c
        spent = sa.func.max(asks.from_ns) - sa.func.min(asks.from_ns)
        query = sa.select(asks.application_number, spent).where(self.in_window(tables.asks))
        query = query.group_by(asks.application_number).having(spent > 0, sa.func.count().filter(asks.placeholder) == 0)
        return {row[0]: row[1] for row in self._connection.execute(query)}

    def _asks(self) -> Iterator[list[_Step]]:
        for row, place in self._rows(rows.Ask, _ASK):
            ask, run_for = self._command_of(row), self._run_time(row)
            steps = [_Step(place, row.from_ns, ask, run_for)]
            if row.resized:
                steps = self._with_sizes(row, steps[0], ask)
            if row.allocated_ns is not None and (row.adopted or row.allocated_ns <= self._since):
                steps = _with_adoption(row, steps, at_once=row.allocated_ns <= max(row.from_ns, self._since))
            if row.allocated_ns is None and row.end_cause in _BY_OWNER and row.end_ordinal and row.to_ns is not None:
                withdrawal = commands.Release(ask.application_id, ask.allocation_key)
                steps.append(_Step((row.end_ordinal, 0), row.to_ns, withdrawal))
            if row.requested_ns is not None and row.to_ns is not None:
                self.confirmations[ask.allocation_key] = row.to_ns - row.requested_ns
            yield steps

    def _command_of(self, row: rows.Ask) -> commands.Ask:
        names: dict[str, Any] = {
            "application_id": self._name(row.application_id, row.application_number),
            "allocation_key": self._name(row.allocation_key, row.allocation_id),
        }
        return commands.Ask(**commands.spec_of(spec_in(row)) | names)

    def _run_time(self, row: rows.Ask) -> int | None:
        """A placeholder has no run time of its own, unless its owner ended it."""
        if row.allocated_ns is None or row.to_ns is None:
            return None
        if row.placeholder and (row.request_cause or row.end_cause) not in _BY_OWNER:
            return None
        return row.to_ns - max(row.allocated_ns, self._since)

    def _with_sizes(self, row: rows.Ask, first: _Step, ask: commands.Ask) -> list[_Step]:
        table = tables.ask_sizes
        where = (self.in_window(table), table.c.allocation_id == row.allocation_id)
        found = select_rows(self._connection, rows.AskSize, *where)
        initial, *later = sorted(found, key=lambda size: size.ordinal)
        steps = [first._replace(command=replace(ask, resource=initial.resource))]
        for size in later:
            if size.from_ns != row.to_ns:  # A simulated owner releases first, so it would be taken for a new ask.
                resize = replace(ask, resource=size.resource)
                steps.append(_Step((size.ordinal, 0), size.from_ns, resize, first.run_for, update=True))
        return steps


def _with_adoption(row: rows.Ask, steps: list[_Step], at_once: bool) -> list[_Step]:
    if at_once:
        return [steps[0]._replace(command=replace(steps[0].command, node_id=row.node_id)), *steps[1:]]
    place = (row.allocated_ordinal or 0, 0)
    before = [step for step in steps if step.place < place][-1]
    adoption = replace(before.command, node_id=row.node_id)
    return [*steps, _Step(place, row.allocated_ns or 0, adoption, before.run_for, update=True)]


def _in_order(lives: Iterable[list[_Step]]) -> Iterator[_Step]:
    """Lives come in the order of their first steps. Their later steps wait for their turn."""
    waiting: list[tuple[Place, int, _Step]] = []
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
        if isinstance(line.command, commands.Ask) and line.command.tags:
            fields["tags"] = {name: _shifted(name, value, start) for name, value in line.command.tags.items()}
        if line.run_for is not None:
            fields["runFor"] = line.run_for / SECOND
        yield json.encode(fields) + b"\n"


def _shifted(tag: str, value: str, start: int) -> str:
    if tag == "creationTime" and value.isascii() and value.isdigit() and len(value) < 20:
        return str(max(int(value) - start // SECOND, 0))
    return value
