"""The commands that stand for one recorded job, however many members and attempts it had."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from evenhand.history import rows
from evenhand.history.specs import spec_in
from evenhand.model import commands, limits
from evenhand.model.quantities import SECOND, nanos

Place: TypeAlias = tuple[int, int]  # An ordinal, or a phase and an ordinal.
Value = TypeVar("Value")

_BY_OWNER: Final = ("RELEASED", "APPLICATION_REMOVED")
_WITHDRAWN: Final = (*_BY_OWNER, "GANG_FAILED", "DEPENDENCY_FAILED")
_OF_GANG: Final = (*commands.JobSpec.__struct_fields__, "priority", "allow_preempt_self", "allow_preempt_other")


class Step(NamedTuple):
    place: Place
    time: int
    command: commands.Command
    run_for: int | None = None
    update: bool = False  # of a job that is meant to be live


def with_suffix(name: str, suffix: str) -> str:
    return name[: limits.NAME_LENGTH_MAX - len(suffix)] + suffix


class Job:
    """`lives` are the job's rows that had not ended at `since`, oldest first. `versions` are by their IDs.

    `guess` gives the run time of an ask that never ran.
    """

    def __init__(
        self,
        lives: Sequence[rows.Ask],
        versions: Mapping[int, Sequence[rows.AskSize]],
        gang: rows.Gang | None,
        since: int,
        suffix: str,
        guess: Callable[[rows.Ask], int | None],
    ) -> None:
        self._lives, self._versions, self._gang, self._since, self._suffix = lives, versions, gang, since, suffix
        self._first, self._last, self._guess = lives[0], lives[-1], guess
        self._key = with_suffix(gang.gang_key if gang else self._first.allocation_key, suffix)

    def steps(self, place: Place, application_id: str, after: tuple[str, ...]) -> list[Step]:
        first, ask = self._first, self._ask(self._first, application_id, after)
        steps = [Step(place, first.from_ns, self._as_gang(self._gang, ask) if self._gang else ask, self._run_time)]
        if self._versions:
            steps += self._changes(ask)
        if not self._gang and first.allocated_ns is not None and (first.adopted or first.allocated_ns <= self._since):
            steps = _with_adoption(first, steps, at_once=first.allocated_ns <= max(first.from_ns, self._since))
        last = self._last
        cancelled = last.end_cause in _WITHDRAWN if last.allocated_ns is None else last.request_requeue
        if cancelled and last.end_ordinal and last.to_ns is not None:
            withdrawal = commands.Release(application_id, self._key)
            steps.append(Step((last.end_ordinal, 0), last.to_ns, withdrawal, update=True))
        return steps

    def confirmations(self) -> Iterator[tuple[str, int]]:
        """How long each key's owner first took to confirm a requested release. Earlier ones come last."""
        for life in reversed(self._lives):
            if life.requested_ns is not None and life.to_ns is not None:
                yield with_suffix(life.allocation_key, self._suffix), life.to_ns - life.requested_ns

    def _ask(self, life: rows.Ask, application_id: str, after: tuple[str, ...]) -> commands.Ask:
        """As it was when it arrived, or when the window began."""
        fields: dict[str, Any] = commands.spec_of(spec_in(life))
        fields.update(application_id=application_id, allocation_key=with_suffix(life.allocation_key, self._suffix))
        if versions := self._versions.get(life.allocation_id):
            fields.update({name: getattr(versions[0], name) for name in ("resource", "priority", "held", "time_limit")})
            fields["requeue"] = versions[0].requeue
        fields.update(after=after, requeue=max(fields["requeue"] - life.attempt + 1, 0))
        if life.allocated_ns is not None and life.allocated_ns <= self._since:
            fields.update(held=False, after=(), time_limit=self._time_left(fields["time_limit"]))
        # A replay has no exit codes, so the job that this one was to run after would succeed.
        fields["held"] |= self._last.end_cause == "DEPENDENCY_FAILED"
        return commands.Ask(**fields)

    def _time_left(self, limit: float | None) -> float | None:
        """Of a job that ran when the window began. One that has further attempts needs its whole limit for them."""
        started = self._first.allocated_ns
        if limit is None or started is None or started > self._since or self._last.attempt > self._first.attempt:
            return limit
        return max(limit - (self._since - started) / SECOND, 1 / SECOND)

    def _as_gang(self, gang: rows.Gang, first: commands.Ask) -> commands.AskGang:
        earliest = {life.rank: life for life in reversed(self._lives)}
        asks = [self._ask(life, first.application_id, ()) for _, life in sorted(earliest.items())]
        tags, selector = _shared([ask.tags for ask in asks]), _shared([ask.node_selector for ask in asks])
        members = tuple(
            commands.GangMember(
                ask.allocation_key, ask.resource, _own(ask.tags, tags), _own(ask.node_selector, selector)
            )
            for ask in asks
        )
        return commands.AskGang(
            application_id=first.application_id,
            gang_key=self._key,
            members=members,
            same_attribute=gang.same_attribute,
            one_per_node=gang.one_per_node,
            tags=tags,
            node_selector=selector,
            **{name: getattr(first, name) for name in _OF_GANG},
        )

    @cached_property
    def _run_time(self) -> int | None:
        """That of its longest attempt and member. A placeholder has none of its own, unless its owner ended it."""
        last = self._last
        if last.allocated_ns is None:
            return None if last.placeholder or last.end_cause in _WITHDRAWN else self._guessed_run_time()
        if last.placeholder and (last.request_cause or last.end_cause) not in _BY_OWNER:
            return None
        ran = [(life.allocated_ns, life.to_ns) for life in self._lives if life.allocated_ns is not None]
        times = [end - max(start, self._since) for start, end in ran if end is not None]
        return max(times) if len(times) == len(ran) else None

    def _guessed_run_time(self) -> int | None:
        """If it ran for ever, rules that start more of the work would seem to clog the cluster."""
        ran = [life.to_ns - life.allocated_ns for life in self._lives if life.to_ns and life.allocated_ns is not None]
        guess = self._guess(self._last)
        if guess is not None and self._last.time_limit:
            guess = min(guess, nanos(self._last.time_limit))
        # An attempt that was cut short needed longer than it ran.
        return None if guess is None else max([guess, *(time + SECOND for time in ran)])

    def _changes(self, first: commands.Ask) -> Iterator[Step]:
        """An UpdateAsk changes every member of a gang, and is given once."""
        changes = [
            (version, life) for life in self._lives for version in self._versions.get(life.allocation_id, ())[1:]
        ]
        sizes = {key: versions[0].resource for key, versions in self._versions.items()}
        terms = None
        for version, life in sorted(changes, key=lambda change: change[0].ordinal):
            place, before = (version.ordinal, 0), terms or self._versions[life.allocation_id][0]
            if version.resource != sizes[life.allocation_id]:
                sizes[life.allocation_id] = version.resource
                if version.from_ns != life.to_ns:  # A simulated owner releases first, so it would be a new ask.
                    resize = replace(self._ask(life, first.application_id, first.after), resource=version.resource)
                    yield Step(place, version.from_ns, resize, self._run_time, update=True)
            elif update := self._update(first.application_id, before, terms := version):
                yield Step(place, version.from_ns, update, update=True)

    def _update(self, application_id: str, old: rows.AskSize, new: rows.AskSize) -> commands.UpdateAsk | None:
        names = ["priority", "time_limit", *["held"] * (self._last.end_cause != "DEPENDENCY_FAILED")]
        changed = {name: getattr(new, name) for name in names if getattr(new, name) != getattr(old, name)}
        if "time_limit" in changed:
            changed["time_limit"] = self._time_left(new.time_limit)
        return commands.UpdateAsk(application_id, self._key, **changed) if changed else None


def _shared(each: Sequence[dict[str, Value]]) -> dict[str, Value]:
    return {name: value for name, value in each[0].items() if all(other.get(name) == value for other in each)}


def _own(whole: dict[str, Value], shared: dict[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in whole.items() if name not in shared}


def _with_adoption(row: rows.Ask, steps: list[Step], at_once: bool) -> list[Step]:
    """What was adopted no longer waited for anything."""
    adopted: dict[str, Any] = {"node_id": row.node_id, "held": False, "after": ()}
    if at_once:
        return [steps[0]._replace(command=replace(steps[0].command, **adopted)), *steps[1:]]
    place = (row.allocated_ordinal or 0, 0)
    before = [step for step in steps if step.place < place and type(step.command) is commands.Ask][-1]
    return [*steps, Step(place, row.allocated_ns or 0, replace(before.command, **adopted), before.run_for, update=True)]
