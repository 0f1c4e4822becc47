"""Which facts are steps of a job, and what the feed says of each."""

from collections.abc import Iterator
from typing import Any

from evenhand.engine import State
from evenhand.engine.state.entities import Ask
from evenhand.journal import Entry
from evenhand.model import facts, steps
from evenhand.model.facts import Fact
from evenhand.model.steps import JobStep


def fold_steps(state: State, entry: Entry, partition: str) -> list[JobStep]:
    """Folds the entry into the state, and returns its steps."""
    found: list[JobStep] = []

    def add(step: str, ask: Ask, **own: Any) -> None:
        found.append(_step(step, ask, partition, entry.time, own))

    def watched() -> Iterator[Fact]:
        """An ask is described once a fact is applied, but before its end, which removes it."""
        for fact in entry.facts:
            if isinstance(fact, facts.AskEnded):
                ask = state.asks[fact.allocation_key]
                add(steps.ENDED, ask, **_end(ask, fact))
            yield fact
            if isinstance(fact, facts.AskAdded):
                add(
                    steps.ASKED if fact.attempt == 1 else steps.REQUEUED,
                    state.asks[fact.allocation_key],
                    actor=fact.actor,
                )
            elif isinstance(fact, facts.Allocated):
                add(steps.STARTED, state.asks[fact.allocation_key])
            elif isinstance(fact, facts.ReleaseRequested):
                ask = state.asks[fact.allocation_key]
                add(steps.STOP_REQUESTED, ask, **_request(ask, fact))

    state.fold(entry.time, watched(), entry.sequences)
    return found


def _step(step: str, ask: Ask, partition: str, time: int, own: dict[str, Any]) -> JobStep:
    spec, app = ask.spec, ask.app
    return JobStep(
        # The time keeps apart the steps of a restored log from those of the lost one.
        id=f"{partition}/{spec.allocation_id}/{step}/{time}",
        step=step,
        partition=partition,
        timestamp_nano=time,
        application_id=app.id,
        allocation_key=ask.key,
        allocation_id=spec.allocation_id,
        job_id=ask.job_id,
        user=app.spec.user,
        queue=app.queue.path,
        resource=ask.size.resource,
        tags=spec.tags,
        priority=spec.priority,
        attempt=spec.attempt,
        gang_key=spec.gang_key,
        rank=spec.rank if ask.gang else None,
        gang_size=ask.gang.spec.size if ask.gang else None,
        placeholder=spec.placeholder,
        task_group=spec.task_group,
        node_id=ask.node.id if ask.node else None,
        devices=ask.devices or {},
        asked_nano=spec.created,
        started_nano=ask.allocated_at if ask.node else None,
        ends_by_nano=ask.ends_by,
        **own,
    )


def _request(ask: Ask, fact: facts.ReleaseRequested) -> dict[str, Any]:
    key, application_id, queue = ask.preemptor or (None, None, None)
    return {
        "termination_type": fact.termination_type,
        "cause": fact.cause,
        "message": fact.message,
        "deadline_nano": fact.deadline,
        "requeued": fact.requeue,
        "preemption_rule": fact.preemption.rule if fact.preemption else None,
        "preemptor_allocation_key": key,
        "preemptor_application_id": application_id,
        "preemptor_queue": queue,
        "actor": fact.actor,
    }


def _end(ask: Ask, fact: facts.AskEnded) -> dict[str, Any]:
    """A confirmation only completes the request, so the request's cause is the one that a reader wants."""
    before = _request(ask, ask.ending) if ask.ending else {"cause": fact.cause, "message": ""}
    return before | {
        "termination_type": fact.termination_type,
        "message": fact.message or before["message"],
        "exit_code": fact.exit_code,
        "requeued": fact.requeued,
        "actor": fact.actor,
    }
