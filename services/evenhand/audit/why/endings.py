"""How an ask or allocation was asked to end, and how it ended."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from evenhand.audit.answers import PreemptionRow, Step
from evenhand.audit.queries.scope import Scope
from evenhand.history import rows
from evenhand.model.facts import Standing
from evenhand.model.quantities import nanos
from evenhand.present.amounts import spoken
from evenhand.present.times import spoken_duration
from evenhand.present.words import by_whom

# By the journalled cause: the ending's code, and what happened.
_CAUSES: Final = {
    "RELEASED": ("CANCELLED", "It was asked to stop{by}"),
    "APPLICATION_REMOVED": ("CANCELLED", "Its application was removed{by}"),
    "NODE_REMOVED": ("NODE_LOST", "Its node {node} was removed{by}"),
    "LEASE_EXPIRED": ("NODE_LOST", "Its node {node} stopped renewing its lease, and was removed"),
    "DEADLINE": ("TIMED_OUT", "It did not confirm in time, so the scheduler freed its resources"),
    "PREEMPTED": ("PREEMPTED", "It was preempted"),
    "REPLACED": ("REPLACED", "A real ask of its task group came to replace it"),
    "PLACEHOLDER_TOO_SMALL": ("TIMED_OUT", "It was smaller than the real ask that it stood for"),
    "GANG_TIMEOUT": ("TIMED_OUT", "Its gang's placeholderTimeout ran out"),
    "COMPLETING_TIMEOUT": ("TIMED_OUT", "Its application completed without using it"),
    "TIME_LIMIT": ("TIMED_OUT", "It reached its time limit of {limit}"),
    "GANG_FAILED": ("FAILED", "Its gang broke: {message}"),
    "GANG_LOST": ("NODE_LOST", "Its gang broke: {message}"),
    "DEPENDENCY_FAILED": ("DEPENDENCY_FAILED", "{message}"),
    "EVICTED": ("EVICTED", "{message}"),
}
_RULES: Final = {
    "WITHIN_QUEUE": ", which has a higher priority in the same queue (preemption.withinqueue)",
    "RELOCATION": ", to start again on another node (preemption.relocate)",
}


def gang_steps(scope: Scope, members: Sequence[rows.Ask], victims: Mapping[int, PreemptionRow]) -> Iterator[Step]:
    """One member speaks for the attempt, with the gang's own times. `victims` are by `allocation_id`."""
    ends = [scope.known(member.to_ns) for member in members]
    if any(end is None and scope.known(member.requested_ns) is None for member, end in zip(members, ends, strict=True)):
        return

    def weight(member: rows.Ask) -> tuple[bool, ...]:
        asked = scope.known(member.requested_ns) is not None
        broke = bool(member.exit_code) or member.end_cause not in ("RELEASED", "GANG_FAILED")
        return asked and member.request_cause != "RELEASED", not asked and broke, asked, member.end_cause == "RELEASED"

    speaker = max(members, key=weight)
    last = None if None in ends else max(end or 0 for end in ends)
    whole = replace(speaker, to_ns=last, requeued=any(member.requeued for member in members))
    yield from steps(scope, whole, victims.get(speaker.allocation_id))


def steps(scope: Scope, ask: rows.Ask, preempted: PreemptionRow | None) -> Iterator[Step]:
    requested, ended = scope.known(ask.requested_ns), scope.known(ask.to_ns)
    if requested is not None:
        cause = _cause(ask, ask.request_cause, ask.request_actor, ask.request_message)
        if preempted and preempted.rule != "DRAIN":
            cause = _preemption(preempted)
        said = _said(ask.request_cause, ask.request_message)
        grace = spoken_duration((ask.deadline_ns or requested) - requested)
        yield Step(requested, ended, "RELEASING", f"{cause}{said}. It was given {grace} to stop.")
    if (overdue := scope.known(ask.overdue_ns)) is not None:
        yield Step(overdue, overdue, "OVERDUE", "Its deadline passed. It keeps its resources until it confirms.")
    if ended is not None:
        code, text = _unrequested(ask) if requested is None else _requested(ask)
        exit_code = "" if ask.exit_code is None else f" with exit code {ask.exit_code}"
        said = "" if ask.end_message == ask.request_message else _said(ask.end_cause, ask.end_message)
        again = " It was requeued." * ask.requeued
        yield Step(ended, ended, code, f"{text}{exit_code}{said}. It {_ran(ask, requested, ended)}.{again}")


def _ran(ask: rows.Ask, requested: int | None, ended: int) -> str:
    if ask.allocated_ns is None:
        return "never ran"
    if requested is None:
        return f"had run for {spoken_duration(ended - ask.allocated_ns)}"
    ran, stopping = spoken_duration(requested - ask.allocated_ns), spoken_duration(ended - requested)
    return f"had run for {ran}, and took {stopping} to stop"


def _requested(ask: rows.Ask) -> tuple[str, str]:
    code = _CAUSES[ask.request_cause or ""][0]
    if ask.end_cause == "RELEASED":
        return code, f"Its release was confirmed{by_whom(ask.end_actor)}"
    return code, _cause(ask, ask.end_cause, ask.end_actor, ask.end_message)


def _unrequested(ask: rows.Ask) -> tuple[str, str]:
    if ask.end_cause != "RELEASED":
        code = "CANCELLED" if ask.end_cause == "GANG_FAILED" else _CAUSES[ask.end_cause or ""][0]  # It never ran.
        return code, _cause(ask, ask.end_cause, ask.end_actor, ask.end_message)
    if ask.allocated_ns is None:
        return "CANCELLED", f"It was withdrawn{by_whom(ask.end_actor)}"
    code = "RELEASED" if ask.exit_code is None else "FAILED" if ask.exit_code else "FINISHED"
    return code, f"It was released{by_whom(ask.end_actor)}"


def _cause(ask: rows.Ask, cause: str | None, actor: str | None, message: str | None) -> str:
    limit = spoken_duration(nanos(ask.time_limit or 0))
    return _CAUSES[cause or ""][1].format(by=by_whom(actor), node=ask.node_id, limit=limit, message=message)


def _said(cause: str | None, message: str | None) -> str:
    """Only a command's message: the scheduler's own would repeat the cause."""
    return f' ("{message}")' if message and cause in ("RELEASED", "APPLICATION_REMOVED", "NODE_REMOVED") else ""


def _preemption(row: PreemptionRow) -> str:
    claimant, preemptor = row.claimant, row.preemptor
    if preemptor is None:
        over = f"{spoken(claimant.used, claimant.max)} against a maximum of {claimant.max}"
        return f"It was preempted to enforce a quota: {claimant.queue} used {over}"
    lead = f"It was preempted for {row.preemptor_gang_key or preemptor.allocation_key} of {preemptor.application_id}"
    if row.rule == "REQUIRED_NODE":
        return f"{lead}, which requires the node {row.node_id}"
    if row.rule in _RULES:
        return lead + _RULES[row.rule]
    lead += ", to share out borrowed room (preemption.fairshare)" * (row.rule == "FAIR_SHARE")
    return f"{lead}: {_standing(claimant)}, while {_standing(row.victim)}"


def _standing(queue: Standing) -> str:
    if not queue.guaranteed:
        return f"{queue.queue} used {queue.used} with no guarantee of its own"
    return f"{queue.queue} used {spoken(queue.used, queue.guaranteed)} against a guarantee of {queue.guaranteed}"
