"""What is remembered of jobs that have ended for good, for `after` and for Query."""

from collections import OrderedDict
from typing import Self

import msgspec

from evenhand.engine.state.entities import Ask, Gang
from evenhand.model import facts, limits
from evenhand.model.commands import TerminationType
from evenhand.model.quantities import Resource


class EndedJob(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The last attempt of an ask. Under a gang's own key it is that of the member that ended last, or failed first."""

    key: str
    application_id: str
    user: str
    queue: str
    job_id: int
    gang_key: str | None
    attempt: int
    allocation_id: int
    node_id: str | None
    resource: Resource
    started: int | None
    time: int
    termination_type: TerminationType
    cause: facts.Cause  # That of the request, if it was asked to end.
    exit_code: int | None
    message: str
    succeeded: bool  # It ran, and ended unasked by its own Release, with no exit code or 0.
    members: tuple[str, ...] = ()  # Under a gang's own key, those of its members by rank.

    @classmethod
    def forgotten(cls, gang: Gang, spec: facts.AskAdded, now: int) -> Self:
        """Stands for a member that ended too long before the rest of its gang."""
        app, message = gang.app, "How it ended is no longer remembered"
        return cls(spec.allocation_key, app.id, app.spec.user, app.queue.path, gang.spec.job_id, gang.key, spec.attempt,
                   spec.allocation_id, None, spec.resource, None, now, "STOPPED_BY_RM", "RELEASED", None, message,
                   not gang.failed)  # fmt: skip


class EndedJobs(OrderedDict[str, EndedJob]):
    """By key, the oldest first. A key may since have gone to a live ask, which then counts instead."""

    def add_ask(self, ask: Ask, fact: facts.AskEnded, now: int) -> EndedJob:
        app, spec, node, ending = ask.app, ask.spec, ask.node, ask.ending
        node_id, started = (node.id, ask.allocated_at) if node else (None, None)
        succeeded = fact.cause == "RELEASED" and node is not None and ending is None and not fact.exit_code
        ended = EndedJob(ask.key, app.id, app.spec.user, app.queue.path, spec.job_id or spec.allocation_id,
                         spec.gang_key, spec.attempt, spec.allocation_id, node_id, ask.size.resource, started, now,
                         fact.termination_type, ending.cause if ending else fact.cause, fact.exit_code,
                         fact.message and fact.message[: limits.ENDED_MESSAGE_LENGTH_MAX], succeeded)  # fmt: skip
        self._add(ended)
        return ended

    def add_gang(self, gang: Gang, now: int) -> None:
        members = [ended for key in gang.finished if (ended := self.get(key))]
        telling = next((ended for ended in members if not ended.succeeded), members[-1])
        keys = tuple(sorted(gang.finished, key=lambda key: gang.finished[key].rank))
        self._add(msgspec.structs.replace(telling, key=gang.key, time=now, succeeded=not gang.failed, members=keys))

    def _add(self, ended: EndedJob) -> None:
        self[ended.key] = ended
        self.move_to_end(ended.key)
        if len(self) > limits.ENDED_JOBS_REMEMBERED:
            self.popitem(last=False)
