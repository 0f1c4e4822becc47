"""How an ask or allocation was asked to end, and how it ended."""

from collections.abc import Iterator
from typing import Final

from evenhand.audit.answers import PreemptionRow, Step
from evenhand.audit.queries.scope import Scope
from evenhand.history import rows
from evenhand.model.facts import Standing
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
}


def steps(scope: Scope, ask: rows.Ask, preempted: PreemptionRow | None) -> Iterator[Step]:
    requested, ended = scope.known(ask.requested_ns), scope.known(ask.to_ns)
    if requested is not None:
        cause = _preemption(preempted) if preempted else _cause(ask, ask.request_cause, ask.request_actor)
        said = _said(ask.request_cause, ask.request_message)
        grace = spoken_duration((ask.deadline_ns or requested) - requested)
        yield Step(requested, ended, "RELEASING", f"{cause}{said}. It was given {grace} to stop.")
    if (overdue := scope.known(ask.overdue_ns)) is not None:
        yield Step(overdue, overdue, "OVERDUE", "Its deadline passed. It keeps its resources until it confirms.")
    if ended is not None:
        code, text = _unrequested(ask) if requested is None else _requested(ask)
        exit_code = "" if ask.exit_code is None else f" with exit code {ask.exit_code}"
        said = "" if ask.end_message == ask.request_message else _said(ask.end_cause, ask.end_message)
        yield Step(ended, ended, code, f"{text}{exit_code}{said}. It {_ran(ask, requested, ended)}.")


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
    return code, _cause(ask, ask.end_cause, ask.end_actor)


def _unrequested(ask: rows.Ask) -> tuple[str, str]:
    if ask.end_cause != "RELEASED":
        return _CAUSES[ask.end_cause or ""][0], _cause(ask, ask.end_cause, ask.end_actor)
    if ask.allocated_ns is None:
        return "CANCELLED", f"It was withdrawn{by_whom(ask.end_actor)}"
    code = "RELEASED" if ask.exit_code is None else "FAILED" if ask.exit_code else "FINISHED"
    return code, f"It was released{by_whom(ask.end_actor)}"


def _cause(ask: rows.Ask, cause: str | None, actor: str | None) -> str:
    return _CAUSES[cause or ""][1].format(by=by_whom(actor), node=ask.node_id)


def _said(cause: str | None, message: str | None) -> str:
    """Only a command's message: the scheduler's own would repeat the cause."""
    return f' ("{message}")' if message and cause in ("RELEASED", "APPLICATION_REMOVED", "NODE_REMOVED") else ""


def _preemption(row: PreemptionRow) -> str:
    claimant, preemptor = row.claimant, row.preemptor
    if preemptor is None:
        over = f"{spoken(claimant.used, claimant.max)} against a maximum of {claimant.max}"
        return f"It was preempted to enforce a quota: {claimant.queue} used {over}"
    lead = f"It was preempted for {preemptor.allocation_key} of {preemptor.application_id}"
    if row.rule == "REQUIRED_NODE":
        return f"{lead}, which requires the node {row.node_id}"
    return f"{lead}: {_standing(claimant)}, while {_standing(row.victim)}"


def _standing(queue: Standing) -> str:
    if not queue.guaranteed:
        return f"{queue.queue} used {queue.used} with no guarantee of its own"
    return f"{queue.queue} used {spoken(queue.used, queue.guaranteed)} against a guarantee of {queue.guaranteed}"
