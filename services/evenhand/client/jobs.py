"""What has been decided about jobs, across their attempts. A job is a single ask or a whole gang.

Each attempt has new `allocationID`s, which no Reply announces. But a key is unique while its job lives, and IDs only
grow. So a decision belongs to a job if it has one of its keys and no ID from before the job, until the job is over.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Final, Self

from evenhand.client.tasks import Signal
from evenhand.model import commands
from evenhand.model.messages import Allocation, AskState, Release, Reply

JobCommand = commands.Ask | commands.AskGang

TAKEN_AWAY: Final = ("PREEMPTED_BY_SCHEDULER", "NODE_REMOVED")


def keys_of(command: JobCommand) -> list[str]:
    asks = [command] if isinstance(command, commands.Ask) else command.members
    return [ask.allocation_key for ask in asks]


class Life:
    """The newest attempt of one ask."""

    __slots__ = ("allocation", "allocation_id", "attempt", "done", "requested", "sequence")

    def __init__(self, allocation_id: int) -> None:
        self.allocation_id = allocation_id
        self.attempt = 1
        self.allocation: Allocation | None = None
        self.requested: Release | None = None
        self.done: Release | None = None
        self.sequence = 0  # The decisions up to this one are accounted for.

    def note(self, decision: Allocation | Release) -> None:
        if decision.attempt != self.attempt:
            self.allocation = self.requested = self.done = None
        self.allocation_id, self.attempt, self.sequence = decision.allocation_id, decision.attempt, decision.sequence
        if isinstance(decision, Allocation):
            self.allocation = decision
        elif decision.phase == "REQUESTED":
            self.requested = decision
        else:
            self.done = decision

    def restore(self, state: AskState, sequence: int) -> None:
        self.allocation_id, self.attempt, self.sequence = state.allocation_id, state.attempt, sequence
        self.allocation, self.requested, self.done = state.allocation, state.requested, state.done


class Job:
    """`lives` has a gang's members in the order of their ranks."""

    __slots__ = ("application_id", "changed", "failure", "gang_key", "id", "last", "lives")

    def __init__(self, application_id: str, job_id: int, keys: Iterable[str], gang_key: str | None) -> None:
        self.application_id = application_id
        self.id = job_id
        self.gang_key = gang_key
        self.lives = {key: Life(job_id + rank) for rank, key in enumerate(keys)}
        self.last: Release | None = None  # The DONE with which it was over.
        self.failure: Exception | None = None  # Why it is no longer followed.
        self.changed = Signal()

    @classmethod
    def asked(cls, command: JobCommand, reply: Reply) -> Self:
        assert reply.allocation_id is not None
        gang_key = command.gang_key if isinstance(command, commands.AskGang) else None
        return cls(command.application_id, reply.allocation_id, keys_of(command), gang_key)

    def note(self, decision: Allocation | Release) -> bool:
        """Says whether the decision was news about this job."""
        life = self.lives[decision.allocation_key]
        if self.last or decision.allocation_id < self.id or decision.sequence <= life.sequence:
            return False
        life.note(decision)
        if life.done and self._all_done():
            self.last = life.done
        self.changed.notify()
        return True

    def restore(self, state: AskState, sequence: int) -> None:
        """Takes in how an ask stood after that decision, unless newer decisions are known."""
        life = self.lives[state.allocation_key]
        if life.sequence <= sequence:
            life.restore(state, sequence)
            self.id = state.job_id
            if not state.live and self._all_done():
                self.last = life.done
            self.changed.notify()

    def waits_again(self, life: Life) -> bool:
        return bool(life.done and life.done.requeued)

    async def until(self, condition: Callable[[], object]) -> None:
        await self.changed.until(lambda: condition() or self.failure)
        if self.failure and not condition():
            raise self.failure

    async def over(self) -> None:
        await self.until(lambda: self.last)

    def _all_done(self) -> bool:
        """A member that has finished runs again if another is requeued."""
        return all(life.done and not life.done.requeued for life in reversed(self.lives.values()))


class JobTable:
    """The jobs that are not over yet. A key has several while the end of an earlier one is still to be read."""

    def __init__(self) -> None:
        self._by_key: dict[str, list[Job]] = {}

    def __iter__(self) -> Iterator[Job]:
        return iter({job: None for jobs in self._by_key.values() for job in jobs})

    def add(self, job: Job) -> Job:
        """Returns the one to use, since the job may be here already."""
        key = next(iter(job.lives))
        for known in self._by_key.get(key, ()):
            if known.lives.keys() == job.lives.keys() and job.id in (known.id, known.lives[key].allocation_id):
                return known
        for key in job.lives:
            self._by_key.setdefault(key, []).append(job)
        return job

    def note(self, decision: Allocation | Release) -> list[Job]:
        """Returns the jobs that it has changed."""
        return [job for job in self._by_key.get(decision.allocation_key, ()) if job.note(decision)]

    def drop(self, job: Job) -> None:
        for key in job.lives:
            if others := [other for other in self._by_key.pop(key) if other is not job]:
                self._by_key[key] = others
