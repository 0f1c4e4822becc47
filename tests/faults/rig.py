"""Real services under load, and the faults that can be done to them."""

import asyncio
import random
import resource
import signal
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from evenhand.bus import open_bus
from evenhand.client.connection import Connection
from evenhand.client.direct import DirectTransport
from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.model.commands import Ask
from evenhand.model.messages import Allocation, Release, Reply
from tests.faults.jobs import Jobs
from tests.faults.judge import judge
from tests.faults.load import Load
from tests.faults.services import PATIENCE, Services
from tests.support.invariants import only
from tests.support.processes import evenhand

QUICK_FAILOVER = "session_timeout=2&timeout=5"


@asynccontextmanager
async def running_services(directory, bus_url, db_url, schedulers, release=None):
    """They start as this release, or as an earlier one."""
    if release:
        assert evenhand("migrate", "--db", db_url, env=release.env).returncode == 0
    else:
        migrate(db_url)
    async with AsyncExitStack() as stack:
        bus = await stack.enter_async_context(open_bus(bus_url))
        services = Services(directory, bus_url, db_url, bus.log("default"), stack.enter_context(Database(db_url)))
        stack.push(lambda error, *_: services.close(failed=error is not None))
        await services.log.prepare()
        await asyncio.gather(*map(partial(services.start, release=release), ["scheduler"] * schedulers + ["projector"]))
        yield services
        assert [process.log.name for process in services.started if "Traceback" in process.output] == []


@asynccontextmanager
async def under_load(directory, bus_url, db_url, seed=0, kafka=None, postgres=None, release=None, work=Jobs):
    """A `Rig`. On the way out its load is drained, and the whole run is judged."""
    async with running_services(directory, bus_url, db_url, schedulers=2, release=release) as services:
        connection = Connection(DirectTransport(open_bus(bus_url), "default"), PATIENCE)
        load = Load(services.log, work(random.Random(seed)), random.Random(seed))
        await connection.require(*load.work.set_up)
        await connection.transport.close()
        rig = Rig(services, load, random.Random(seed), kafka, postgres)
        async with asyncio.TaskGroup() as tasks:
            loading = tasks.create_task(rig.load.run())
            await rig.progress()
            yield rig
            await services.until(lambda: any(release.preemptor for release in only(Release, rig.load.heard)))
            rig.load.asking = False
            await services.until(lambda: rig.load.finished)
            loading.cancel()
        sent, rig.messages = await judge(services)
        assert {command.command_id for command in rig.load.sent} <= {command.command_id for command in sent}
        assert [reply.reason for reply in only(Reply, rig.messages) if not reply.accepted] == []
        assert rig.load.heard == only(Allocation | Release, rig.messages), "a consumer heard what the log does not hold"


class Rig:
    """Each fault ends once it is mended and the services have been seen to work again."""

    def __init__(self, services, load, chance, kafka, postgres):
        self.services = services
        self.load = load
        self.messages = []
        self._chance = chance
        self._kafka = kafka
        self._postgres = postgres

    async def progress(self):
        """Waits until a new ask is allocated, and history has caught up with that."""
        sent, heard = len(self.load.sent), len(self.load.heard)

        def allocated_anew():
            keys = {allocation.allocation_key for allocation in only(Allocation, self.load.heard[heard:])}
            return any(ask.allocation_key in keys for ask in only(Ask, self.load.sent[sent:]))

        await self.services.until(allocated_anew)
        await self.services.history_caught_up()

    async def kill_leader(self):
        self.services.kill("scheduler", await self._leader_at_any_moment())
        await asyncio.gather(self.services.start("scheduler"), self.progress())

    async def kill_projector(self):
        await self._any_moment()
        self.services.kill("projector", self.services.running["projector"][0])
        await self.services.start("projector")
        await self.progress()

    async def pause_leader(self):
        leader = await self._leader_at_any_moment()
        logged = len(leader.output)
        leader.send_signal(signal.SIGSTOP)
        await self.services.leader(other_than=leader)
        await self.progress()
        leader.send_signal(signal.SIGCONT)
        await self.services.until(lambda: "standing by" in leader.output[logged:])
        await self.progress()

    async def restart_kafka(self):
        await self._outage(self._kafka.kill, "scheduler", self._kafka.start)

    async def lose_broker(self):
        broker = self._chance.randrange(3)
        await self._any_moment()
        self._kafka.kill(broker)
        await self.progress()
        await asyncio.to_thread(self._kafka.start, broker)
        await self.progress()

    async def restart_postgres(self):
        stop = self._chance.choice((self._postgres.kill, self._postgres.stop))
        await self._outage(stop, "projector", self._postgres.start)

    async def two_projectors(self):
        (first,) = self.services.running["projector"]
        logged = len(first.output)
        second = await self.services.start("projector")
        await self.services.until(lambda: "another writer" in first.output[logged:] + second.output)
        await self.progress()
        self.services.kill("projector", self._chance.choice((first, second)))
        await self.progress()

    async def fill_disk(self):
        """A limit on file size stands for a full disk, since making a small file system takes privileges.

        It leaves room for the services' own logs, but for only a few pages of SQLite's.
        """
        room = max(process.log.stat().st_size for process in self.services.started) + 20_000
        for kind in self.services.running:
            limit = partial(self._limit_files, kind)
            await self._outage(partial(limit, room), kind, partial(limit, resource.RLIM_INFINITY))

    def _limit_files(self, kind, size):
        for process in self.services.running[kind]:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async def _outage(self, begin, complainer, end):
        complained = self.services.complaint(complainer)
        await self._any_moment()
        await asyncio.to_thread(begin)
        await self.services.until(complained)
        await asyncio.sleep(self._chance.uniform(0, 2))  # So that it ends at any point of the retries.
        await asyncio.to_thread(end)
        await self.progress()

    async def _leader_at_any_moment(self):
        leader = await self.services.leader()
        await self._any_moment()
        return leader

    async def _any_moment(self):
        """Or each fault would come just after a commit, which is what ended the last wait."""
        await asyncio.sleep(self._chance.uniform(0, 0.2))
