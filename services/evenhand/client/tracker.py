"""Follows a producer's jobs on `decisions`, from before they are asked for or looked up until they are over.

A decision can overtake the Reply that says which job it belongs to. So while a command is under way, all decisions
about its keys are kept, and handed over once the Reply is there.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Final, NamedTuple

from evenhand.client.connection import Connection
from evenhand.client.direct import DirectTransport
from evenhand.client.errors import Gap
from evenhand.client.jobs import Job, JobCommand, JobTable, keys_of
from evenhand.client.queries import TooOld, query
from evenhand.client.tasks import Crew, cancel
from evenhand.client.transport import OLDEST
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.messages import Allocation, AskState, QueryResult, Release, Reply
from evenhand.model.selection import Selection
from evenhand.model.topics import DECISIONS

# A gateway's stream is opened anew for each application that it does not select yet. Past so many, it selects all.
_STREAMED_APPLICATIONS_MAX: Final = 16


class Found(NamedTuple):
    """The answer to a Query, by allocation key. Its live jobs are followed from now on."""

    result: QueryResult  # The first page.
    states: dict[str, AskState]
    jobs: dict[str, Job]


class Tracker:
    def __init__(self, connection: Connection, crew: Crew) -> None:
        self._connection = connection
        self._direct = isinstance(connection.transport, DirectTransport)  # It looks at its selection for each record.
        self._crew = crew
        self._jobs = JobTable()
        self._early: dict[str | None, list[list[Allocation | Release]]] = {}  # By key, or under None for any.
        self._applications: Counter[str] = Counter()  # With a live job or a command under way.
        self._streamed: frozenset[str] | None = frozenset()
        self._position = OLDEST
        self._sequence: int | None = None
        self._follower: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._failure: Exception | None = None  # Why the follower has ended.
        self._gap: Gap | None = None  # The newest one.

    async def ask(
        self, commands: Sequence[JobCommand], *, maybe_live: bool = False, patient: bool = False
    ) -> list[tuple[Job, Reply]]:
        """Sends commands of one application, and raises the first rejection.

        An Ask for a live key brings no new Allocation. With `maybe_live`, what has been decided is looked up.
        """
        application_id = commands[0].application_id
        keys = [key for command in commands for key in keys_of(command)]
        async with self._listening(application_id, keys, patient) as early:
            replies = await self._connection.require(*commands, patient=patient)
            jobs = [Job.asked(command, reply) for command, reply in zip(commands, replies, strict=True)]
            if maybe_live:
                early[:0] = await self._look_back(jobs)
            jobs = [self._add(job) for job in jobs]
        return list(zip(jobs, replies, strict=True))

    async def find(self, application_id: str | None, keys: Sequence[str] | None) -> Found:
        """The jobs with these keys, live or recently ended, or without keys the application's live jobs."""
        while True:
            async with self._listening(application_id, keys, False):
                pages = await query(self._connection, application_id=application_id, keys=keys)
                states = {ask.allocation_key: ask for page in pages for ask in page.asks}
                live = [ask for ask in states.values() if ask.live]
                if not live or (application_id and (keys is None or set(keys) >= {ask.allocation_key for ask in live})):
                    return Found(pages[0], states, self._restore(pages, states))
            # Only now is it known what to listen for: the application, or a gang's other members.
            application_id, keys = live[0].application_id, list(dict.fromkeys([*(keys or ()), *states]))

    def _restore(self, pages: list[QueryResult], states: dict[str, AskState]) -> dict[str, Job]:
        members: dict[int, list[AskState]] = {}
        for state in sorted(states.values(), key=lambda state: (state.job_id, state.rank)):
            members.setdefault(state.job_id, []).append(state)
        sequences = {ask.allocation_key: page.sequence for page in pages for ask in page.asks}
        jobs: dict[str, Job] = {}
        for first, *others in members.values():
            keys = [state.allocation_key for state in (first, *others)]
            job = Job(first.application_id, first.job_id, keys, first.gang_key)
            job = self._add(job) if first.live else job
            for key in keys:
                job.restore(states[key], sequences[key])
            jobs |= dict.fromkeys(keys, job)
        return jobs

    async def _look_back(self, jobs: list[Job]) -> list[Allocation | Release]:
        """Brings the jobs up to date, or for a scheduler that cannot be asked, returns their past decisions."""
        try:
            await self._refresh(jobs, patient=False)
        except TooOld:
            until = await self._connection.end(DECISIONS)
            selection = Selection(applications=frozenset([jobs[0].application_id]))
            async with aclosing(self._connection.read(DECISIONS, OLDEST, until, selection=selection)) as batches:
                return [item async for batch in batches for _, item in batch if isinstance(item, Allocation | Release)]
        return []

    async def _refresh(self, jobs: list[Job], patient: bool) -> list[Job]:
        """Returns those that the scheduler does not know."""
        pages = await query(self._connection, keys=[next(iter(job.lives)) for job in jobs], patient=patient)
        found = {state.allocation_key: (state, page.sequence) for page in pages for state in page.asks}
        unknown = []
        for job in jobs:
            states = [found[key] for key in job.lives if key in found]
            own = [(state, sequence) for state, sequence in states if state.job_id <= job.id <= state.allocation_id]
            for state, sequence in own:
                job.restore(state, sequence)
            if len(own) < len(job.lives):
                unknown.append(job)
        return unknown

    def _add(self, job: Job) -> Job:
        if job.last:
            return job
        known = self._jobs.add(job)
        self._applications[job.application_id] += known is job
        return known

    def _drop(self, job: Job) -> None:
        self._jobs.drop(job)
        self._let_go(job.application_id)

    def _let_go(self, application_id: str) -> None:
        self._applications[application_id] -= 1
        if not self._applications[application_id]:
            del self._applications[application_id]

    @asynccontextmanager
    async def _listening(
        self, application_id: str | None, keys: Collection[str] | None, patient: bool
    ) -> AsyncIterator[list[Allocation | Release]]:
        """Keeps the decisions that come meanwhile, and at its end hands them to the jobs that have been added."""
        early: list[Allocation | Release] = []
        if application_id is None:
            yield early
            return
        places = {None} if keys is None else set(keys)
        self._applications[application_id] += 1
        for place in places:
            self._early.setdefault(place, []).append(early)
        try:
            await self._start(application_id, patient)
            gap = self._gap
            yield early
            for decision in early:
                self._hand_over(decision)
            if self._failure:
                self._fail(list(self._jobs), self._failure)
            elif self._gap and self._gap is not gap:  # Decisions may have been missed meanwhile.
                await self._catch_up(self._gap)
        finally:
            self._let_go(application_id)
            for place in places:
                if others := [other for other in self._early.pop(place) if other is not early]:
                    self._early[place] = others

    async def _start(self, application_id: str, patient: bool) -> None:
        async with self._starting:
            if self._follower is None or self._failure:
                self._position = await self._connection.end(DECISIONS, patient=patient)
                self._sequence = 0 if self._position == OLDEST else None  # There, only that could show a loss.
            elif self._direct or self._streamed is None or application_id in self._streamed:
                return
            replaced, self._failure = self._follower, None
            self._follower = self._crew.start(self._follow(self._selection()))
            if replaced:
                replaced.cancel()  # Before the new one runs, so that the two never read at once.
                await cancel(replaced)

    def _selection(self) -> Selection | None:
        if self._direct:
            return Selection(applications=self._applications.keys())
        if self._streamed is not None:
            names = self._streamed.union(self._applications)
            self._streamed = names if len(names) <= _STREAMED_APPLICATIONS_MAX else None
        return None if self._streamed is None else Selection(applications=self._streamed)

    async def _follow(self, selection: Selection | None) -> None:
        failure: Exception = EvenhandError("The client is closed.")
        try:
            while True:
                try:
                    await self._read(selection)
                except Gap as gap:
                    end = await self._connection.end(DECISIONS, patient=True)
                    self._gap = gap
                    await self._catch_up(gap)
                    self._position, self._sequence = end, None
        except Exception as error:
            failure = error
        finally:
            if self._follower is asyncio.current_task():
                self._failure, self._gap = failure, Gap(f"Decisions were missed. {failure}")
                self._fail(list(self._jobs), failure)

    async def _read(self, selection: Selection | None) -> None:
        reading = self._connection.read(DECISIONS, self._position, None, self._sequence, selection=selection)
        async with aclosing(reading) as batches:
            async for batch in batches:
                self._position, self._sequence = batch[-1][0], batch[-1][1].sequence
                for _, decision in batch:
                    if isinstance(decision, Allocation | Release):
                        self._note(decision)

    async def _catch_up(self, gap: Gap) -> None:
        """Decisions have expired unread, or the log was restored. A job that the scheduler does not know is lost."""
        jobs = list(self._jobs)
        try:
            unknown = await self._refresh(jobs, patient=True) if jobs else []
        except Refused:
            unknown = jobs
        followed = set(self._jobs)
        self._fail([job for job in unknown if job in followed], gap)
        for job in set(self._jobs).intersection(jobs):
            if job.last:
                self._drop(job)

    def _fail(self, jobs: list[Job], failure: Exception) -> None:
        for job in jobs:
            job.failure = failure
            job.changed.notify()
            self._drop(job)

    def _note(self, decision: Allocation | Release) -> None:
        if self._early:
            for early in (*self._early.get(decision.allocation_key, ()), *self._early.get(None, ())):
                early.append(decision)
        self._hand_over(decision)

    def _hand_over(self, decision: Allocation | Release) -> None:
        for job in self._jobs.note(decision):
            if job.last:
                self._drop(job)
