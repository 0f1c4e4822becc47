"""Answers Query from the state. Nothing changes and nothing is journalled, so a repeat is answered afresh."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Final, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from evenhand.engine.messages import MessageBuilder
from evenhand.engine.state.ended import EndedJob
from evenhand.engine.state.entities import App, Ask, Gang
from evenhand.engine.state.fold import State
from evenhand.model import limits
from evenhand.model.commands import Query
from evenhand.model.errors import Refused
from evenhand.model.messages import Allocation, ApplicationState, AskState, QueryResult, Release
from evenhand.model.quantities import NOTHING

M = TypeVar("M", Allocation, Release)

_PAGE_BYTES: Final = limits.RECORD_BYTES_MAX * 9 // 10  # The rest is for the Reply around the asks.
_pack: Final = msgspec.msgpack.Encoder(enc_hook=attrgetter("stored")).encode  # It takes more bytes than Avro does.


class _Ended(NamedTuple):
    ask: EndedJob
    rank: int
    job: EndedJob | None  # How its whole job has ended. It is None while its gang lives.


class Queries:
    """Those of one batch. Past a bound on their work the rest are turned away, so that scheduling goes on."""

    def __init__(self, state: State, builder: MessageBuilder) -> None:
        self._state = state
        self._builder = builder
        self._looked_at = 0
        self._bytes = 0

    def answer(self, query: Query) -> QueryResult:
        """The sender's right to send it has been checked. That leaves which jobs they may see."""
        if self._looked_at > limits.QUERIED_ASKS_MAX or self._bytes > limits.QUERIED_BYTES_MAX:
            raise Refused("the scheduler has too many queries at once; send it again", "busy")
        role = query.sender.role if query.sender else None
        producer = query.sender.user if query.sender and role == "producer" else None
        app = self._state.apps.get(query.application_id or "")
        live, ended = self._candidates(query, app)
        self._looked_at += len(live) + len(ended)
        found: dict[int, Ask | _Ended] = {ask.spec.allocation_id: ask for ask in live if _selects(query, producer, ask)}
        found |= {each.ask.allocation_id: each for each in ended if _selects_ended(query, producer, each.ask)}
        ids = sorted(allocation_id for allocation_id in found if allocation_id > query.after)
        page = self._page(self._state_of(found[allocation_id]) for allocation_id in ids)
        return QueryResult(
            sequence=self._builder.sequences().decisions,
            gangs=self._state.settings.own_rules,
            producer=producer,
            application=_described(app) if app and role != "node" else None,
            node_registered=query.node_id in self._state.nodes,
            asks=page,
            more=len(page) < len(ids),
        )

    def _candidates(self, query: Query, app: App | None) -> tuple[list[Ask], list[_Ended]]:
        """From the narrowest set that the state keeps. A live gang comes with its members that have ended."""
        state = self._state
        if query.keys is not None:
            return self._named(query.keys)
        if query.node_id is not None:
            asks = state.nodes[query.node_id].allocations if query.node_id in state.nodes else {}
        else:
            asks = state.asks if query.application_id is None else app.asks if app else {}
        gangs = {ask.gang: None for ask in asks.values() if ask.gang}
        return list(asks.values()), [member for gang in gangs for member in self._finished_members(gang)]

    def _named(self, keys: Iterable[str]) -> tuple[list[Ask], list[_Ended]]:
        state = self._state
        live: list[Ask] = []
        gangs: dict[Gang, None] = {}
        jobs: dict[int, EndedJob] = {}
        for key in keys:
            if gang := state.gangs.get(key) or state.gang_of.get(key):
                gangs[gang] = None
            elif key in state.asks:
                live.append(state.asks[key])
            elif ended := state.ended_jobs.get(key):
                jobs[ended.job_id] = self._remembered(ended.gang_key, ended.job_id) or ended
        live += [member for gang in gangs for member in gang.members.values()]
        finished = [member for gang in gangs for member in self._finished_members(gang)]
        return live, [*finished, *(member for job in jobs.values() for member in self._members(job))]

    def _remembered(self, key: str | None, job_id: int) -> EndedJob | None:
        """Unless it is forgotten, or its key has gone to another job."""
        ended = self._state.ended_jobs.get(key or "")
        return ended if ended and ended.job_id == job_id else None

    def _members(self, job: EndedJob) -> Iterator[_Ended]:
        for rank, key in enumerate(job.members or [job.key]):
            if key not in self._state.asks and (member := self._remembered(key, job.job_id)):
                yield _Ended(member, rank, job)

    def _finished_members(self, gang: Gang) -> Iterator[_Ended]:
        for key, spec in gang.finished.items():
            ended = self._remembered(key, gang.spec.job_id) or EndedJob.forgotten(gang, spec, self._state.now)
            yield _Ended(ended, spec.rank, None)

    def _page(self, states: Iterable[AskState]) -> tuple[AskState, ...]:
        page: list[AskState] = []
        size = 0
        for state in states:
            size += len(_pack(state))
            if size > _PAGE_BYTES:
                page = page or [_cut_down(state)]
                break
            page.append(state)
        self._bytes += size
        return tuple(page)

    def _state_of(self, found: Ask | _Ended) -> AskState:
        return self._live_state(found) if isinstance(found, Ask) else self._ended_state(*found)

    def _live_state(self, ask: Ask) -> AskState:
        return AskState(
            application_id=ask.app.id,
            allocation_key=ask.key,
            allocation_id=ask.spec.allocation_id,
            job_id=ask.job_id,
            gang_key=ask.spec.gang_key,
            rank=ask.spec.rank,
            user=ask.app.spec.user,
            resource=ask.size.resource,
            attempt=ask.spec.attempt,
            live=True,
            finished=False,
            allocation=self._builder.allocation_again(ask),
            requested=self._builder.request_again(ask),
        )

    def _ended_state(self, ask: EndedJob, rank: int, job: EndedJob | None) -> AskState:
        allocation, done = self._builder.end_again(ask)
        return AskState(
            application_id=ask.application_id,
            allocation_key=ask.key,
            allocation_id=ask.allocation_id,
            job_id=ask.job_id,
            gang_key=ask.gang_key,
            rank=rank,
            user=ask.user,
            resource=ask.resource,
            attempt=ask.attempt,
            live=job is None,
            finished=job is not None and _ran_to_its_end(job),
            allocation=allocation,
            done=done,
        )


def _selects(query: Query, producer: str | None, ask: Ask) -> bool:
    return (
        (ask.ending is not None or not query.requested)
        and query.application_id in (None, ask.app.id)
        and query.node_id in (None, ask.node and ask.node.id)
        and producer in (None, ask.app.spec.user)
    )


def _selects_ended(query: Query, producer: str | None, ask: EndedJob) -> bool:
    only_allocations = query.requested or query.node_id is not None
    return not only_allocations and query.application_id in (None, ask.application_id) and producer in (None, ask.user)


def _ran_to_its_end(job: EndedJob) -> bool:
    return job.succeeded or job.cause == "TIME_LIMIT" or (job.cause == "RELEASED" and bool(job.exit_code))


def _cut_down(state: AskState) -> AskState:
    """Each message of an ask fits a record, but together they may not. Then they do without what they repeat."""

    def bare(message: M | None) -> M | None:
        return message and replace(message, resource=NOTHING, tags={})

    return replace(state, allocation=bare(state.allocation), requested=bare(state.requested), done=bare(state.done))


def _described(app: App) -> ApplicationState:
    return ApplicationState(app.spec.user, app.queue.path, app.spec.requested_queue, app.state)
