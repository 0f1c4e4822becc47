"""The terms of a job, as they are checked when it is asked for, and changed by UpdateAsk."""

from typing import NamedTuple

from msgspec.structs import replace

from evenhand.engine.handlers.checks import known
from evenhand.engine.rules import jobs
from evenhand.engine.state.entities import App, Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.transitions import Transitions
from evenhand.model import commands
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND, nanos


class Dependencies(NamedTuple):
    waits_for: tuple[str, ...]
    failed: str | None  # A key that has ended without success already.


def checked_limit(asked: float | None, leaf: Queue) -> float | None:
    """The time limit that a job of the leaf gets."""
    if asked is not None:
        if nanos(asked) == 0:
            raise Refused("timeLimit must be above zero; leave it out for a job without one")
        if 0 < (most := leaf.policy.max_limit) < nanos(asked):
            raise Refused(
                f"the timeLimit of {asked:,.10g} s is above the timelimit.max of {leaf.path}, {most / SECOND:,.10g} s",
                "limit",
            )
    return jobs.time_limit(asked, leaf.policy)


def dependencies(state: State, app: App, after: tuple[str, ...]) -> Dependencies:
    """Only a key that exists already can be named, so no jobs ever wait for each other in a circle."""
    waits_for, failed = [], None
    for key in dict.fromkeys(after):
        if live := state.asks.get(key) or state.gangs.get(key):
            user = live.app.spec.user
            waits_for.append(key)
        elif ended := state.ended_jobs.get(key):
            user = ended.user
            failed = failed or (None if ended.succeeded else key)
        else:
            raise Refused(f"after names {key!r}, and no job with that key is live or has ended lately", "unknown")
        if user != app.spec.user:
            raise Refused(f"after names {key!r}, which is another user's job", "forbidden")
    return Dependencies(tuple(waits_for), failed)


def job_named(state: State, application_id: str, key: str) -> list[Ask]:
    """The live members of the gang with this key, or else the one ask."""
    gang = state.gangs.get(key)
    asks = gang.by_rank() if gang else [known(state.asks, key, "live ask or allocation")]
    if application_id != asks[0].app.id:
        raise Refused(f"{key!r} belongs to application {asks[0].app.id!r}, not {application_id!r}", "conflict")
    return asks


def update(transitions: Transitions, command: commands.UpdateAsk, actor: str | None) -> None:
    key = command.allocation_key
    asks = job_named(transitions.state, command.application_id, key)
    first = asks[0]
    if first.gang and first.gang.key != key:
        raise Refused(f"{key!r} is a member of the gang {first.gang.key!r}; name the gang instead", "conflict")
    if command.priority is None and command.held is None and command.time_limit is None:
        raise Refused("UpdateAsk changes nothing: give priority, held or timeLimit")
    priority = first.spec.priority if command.priority is None else command.priority
    held = first.spec.held if command.held is None else command.held
    limit = first.spec.time_limit
    if command.time_limit is not None:
        if first.spec.placeholder:
            raise Refused(f"{key!r} is a placeholder, and so has no time limit")
        limit = checked_limit(command.time_limit, first.app.queue)
    if command.held and any(ask.node and not ask.ending for ask in asks):
        transitions.warn(f"{key!r} is running and goes on; it is held only if it is requeued")
    for ask in asks:
        if (terms := replace(ask.spec, priority=priority, held=held, time_limit=limit)) != ask.spec:
            transitions.update(ask, terms, actor)
