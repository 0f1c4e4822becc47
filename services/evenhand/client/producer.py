"""Asks for jobs, or takes up those that an earlier process asked for."""

from contextlib import suppress

from msgspec.structs import replace

from evenhand.client.applications import check_same, submit_anew
from evenhand.client.asks import AskHandle
from evenhand.client.connection import Connection
from evenhand.client.gangs import Gang
from evenhand.client.jobs import Job, JobCommand, keys_of
from evenhand.client.placeholders import Gathering, placeholder_key
from evenhand.client.queries import TooOld
from evenhand.client.tasks import Crew, within
from evenhand.client.tracker import Found, Tracker
from evenhand.model.commands import Ask, AskGang, RemoveApplication, SubmitApplication
from evenhand.model.errors import EvenhandError, Refused
from evenhand.present.times import Duration


class Producer:
    def __init__(self, connection: Connection, crew: Crew) -> None:
        self._connection = connection
        self._tracker = Tracker(connection, crew)
        self._resumable: dict[str, Job] = {}  # By key, the jobs that were resumed and have not succeeded.
        self._sweep_at = 0

    async def ask(self, command: Ask, *, maybe_live: bool = False) -> AskHandle:
        [(job, reply)] = await self._tracker.ask([command], maybe_live=maybe_live)
        return AskHandle(self._connection, job, command.allocation_key, reply.warnings)

    async def ask_job(self, command: JobCommand, *, maybe_live: bool = False) -> Gang:
        """A single ask is returned as a gang of one."""
        [(job, reply)] = await self._tracker.ask([command], maybe_live=maybe_live and isinstance(command, Ask))
        return self._gang(job, reply.warnings)

    async def resume(self, command: Ask) -> AskHandle:
        """The job with this key if it is live or has run to its end, and otherwise a new one."""
        key = command.allocation_key
        try:
            found = await self._tracker.find(command.application_id, [key])
        except TooOld:
            return await self.ask(command, maybe_live=True)
        state = found.states.get(key)
        # An Ask for a job that ends at this very moment would start it again, so one is sent only to resize it.
        if state and (state.resource == command.resource.positive() if state.live else self._finished(found, [key])):
            handle = AskHandle(self._connection, found.jobs[key], key)
        else:
            handle = await self.ask(command)
        self._remember(key, handle._job)
        return handle

    async def submit_alone(self, application: SubmitApplication, command: JobCommand) -> Gang:
        """Submits an application for this one job."""
        await self._submit(application, await self._look_up(application, [], needed=False), resume=False)
        try:
            return await self.ask_job(command)
        except Refused:
            await self._give_up(application.application_id, None)
            raise

    async def attach(self, key: str) -> AskHandle | Gang:
        found = await self._tracker.find(None, [key])
        if key in found.jobs:
            return AskHandle(self._connection, found.jobs[key], key)
        if found.jobs:
            return self._gang(next(iter(found.jobs.values())))
        raise Refused(f"no live or recently ended job has the key {key!r}", "unknown")

    async def asks(self, application_id: str) -> dict[str, AskHandle]:
        found = await self._tracker.find(application_id, None)
        return {key: AskHandle(self._connection, job, key) for key, job in found.jobs.items()}

    async def gang(
        self,
        application: SubmitApplication,
        command: AskGang,
        *,
        placeholders: bool,
        resume: bool,
        wait: bool,
        timeout: Duration | None,
    ) -> Gang:
        """Places it whole if the partition can, unless `placeholders` are wanted."""
        only_whole = _needs_whole(command) or (None if wait else "wait=False")
        if placeholders and only_whole:
            raise Refused(f'{only_whole} needs a whole gang, so it goes with neither "Soft" nor placeholder_timeout')
        keys = keys_of(command)
        found = await self._look_up(application, [*keys, *map(placeholder_key, keys)] if resume else [], resume)
        if found and resume and (gang := self._resumed(found, application, command)):
            if wait:
                await gang.allocated(timeout)
            return gang
        whole = bool(only_whole) or (not placeholders and bool(found and found.result.gangs))
        gathering = None if whole else Gathering(self._connection, self._tracker, application, command)
        live = await self._submit(gathering.application if gathering else application, found, resume)
        name = application.application_id
        try:
            async with within(timeout, lambda s: f"The gang {name!r} was not placed within {s:g} s, and is removed."):
                gang = await (gathering.place(live) if gathering else self._ask_whole(command, wait))
        except BaseException:
            with suppress(EvenhandError):
                await self._give_up(name, gathering)
            raise
        if resume:
            self._remember(keys[0], gang.members[keys[0]]._job)
        return gang

    async def _look_up(self, application: SubmitApplication, keys: list[str], needed: bool) -> Found | None:
        try:
            return await self._tracker.find(application.application_id, keys)
        except Refused as refusal:
            if needed or not (isinstance(refusal, TooOld) or refusal.code == "forbidden"):
                raise
            return None  # The submission will tell whether the name is free.

    def _resumed(self, found: Found, application: SubmitApplication, command: AskGang) -> Gang | None:
        """The gang, if it needs no more commands."""
        if found.result.application:
            check_same(application, found.result)
        keys = keys_of(command)
        states = [found.states[key] for key in keys if key in found.states]
        whole = {state.job_id for state in states if state.live and state.gang_key}
        if whole and (len(whole) > 1 or found.jobs[states[0].allocation_key].lives.keys() != set(keys)):
            raise Refused(f"the live gang of {command.application_id!r} has other members", "conflict")
        has_placeholders = any(state.live and state.allocation_key not in keys for state in found.states.values())
        if len(states) < len(keys) or has_placeholders:
            return None
        user = found.result.producer or application.user
        if not any(state.live for state in states) and not self._finished(found, keys, user):
            return None
        self._remember(keys[0], found.jobs[keys[0]])
        return Gang({key: AskHandle(self._connection, found.jobs[key], key) for key in keys})

    async def _submit(self, application: SubmitApplication, found: Found | None, resume: bool) -> dict[str, AskHandle]:
        """Returns what is live of an earlier try."""
        known = found and found.result.application
        if found and known and resume and known.state != "COMPLETING":
            live = [key for key, state in found.states.items() if state.live]
            return {key: AskHandle(self._connection, found.jobs[key], key) for key in live}
        await submit_anew(self._connection, application, found.result if found else None)
        return {}

    async def _ask_whole(self, command: AskGang, wait: bool) -> Gang:
        """The gang's key is the application's name, unless an ask has that."""
        other_key = replace(command, gang_key=f"{command.gang_key}-gang")
        try:
            gang = await self.ask_job(other_key if command.gang_key in keys_of(command) else command)
        except Refused as refusal:
            if refusal.code != "conflict":
                raise
            gang = await self.ask_job(other_key)
        if wait:
            await gang.allocated()
        return gang

    async def _give_up(self, application_id: str, gathering: Gathering | None) -> None:
        """Members may already run, and then must be asked to stop. Nobody would confirm that for a placeholder."""
        if gathering:
            await gathering.release_placeholders()
        graceful = gathering is None or gathering.swapping
        await self._connection.send([RemoveApplication(application_id, graceful, "the job was given up")])

    def _finished(self, found: Found, keys: list[str], user: str | None = None) -> bool:
        """Whether the work has run to its end, for the same user.

        A failure that this client has already seen does not count. Its caller asks again because it wants a retry.
        """
        states = [found.states[key] for key in keys]
        if user is None and found.result.application:
            user = found.result.application.user
        if not all(state.finished and user in (None, state.user) for state in states):
            return False
        seen = self._resumable.get(keys[0])
        return not (seen and seen.last and seen.id == states[0].job_id and _failed(seen))

    def _remember(self, key: str, job: Job) -> None:
        """Successes are swept out whenever the table has doubled."""
        self._resumable[key] = job
        if len(self._resumable) > self._sweep_at:
            self._resumable = {key: job for key, job in self._resumable.items() if not job.last or _failed(job)}
            self._sweep_at = 2 * len(self._resumable)

    def _gang(self, job: Job, warnings: tuple[str, ...] = ()) -> Gang:
        return Gang({key: AskHandle(self._connection, job, key) for key in job.lives}, warnings)


def _failed(job: Job) -> bool:
    ends = [life.done for life in job.lives.values() if life.done]
    return any(end.exit_code or end.termination_type != "STOPPED_BY_RM" for end in ends)


def _needs_whole(gang: AskGang) -> str | None:
    """The first of its terms that placeholders cannot keep."""
    return next((name for name in ("requeue", "held", "same_attribute", "one_per_node") if getattr(gang, name)), None)
