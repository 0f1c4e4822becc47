"""One seeded run: real schedulers and projectors, a workload and faults, then quiet, then judgement.

The seed picks everything, and the loop's time is virtual, so a seed that fails once fails always.
"""

import asyncio
from contextlib import contextmanager, suppress
from functools import cache

import msgspec

from evenhand.bus import Unavailable
from evenhand.history import Database, DatabaseUnavailable
from evenhand.history.migrate import migrate
from evenhand.model import topics
from evenhand.projector.service import Projector
from tests.faults.jobs import NODES as JOB_NODES
from tests.faults.jobs import Jobs
from tests.scheduler.judge import each_ask_ran_once_within_capacity, judge
from tests.scheduler.memory_bus import MemoryBus
from tests.scheduler.virtual import run_virtually, until
from tests.scheduler.world import World, app, ask, command, node, of_kind, release
from tests.support.invariants import violations

ROUNDS = 14
NODES = ("n1", "n2")


def simulate(seed, fencing=True, own_rules=False):
    """Raises if a promise is broken. Returns the run."""

    async def story():
        run = (JobsRun if own_rules else Run)(seed, fencing, _database().emptied())
        try:
            await run.play()
        finally:
            tasks = [process.task for process in (*run.processes, *run.projectors)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await judge(run)
        run.judge_its_work()
        return run

    return run_virtually(story())


@cache
def _database():
    """Migrating, and compiling the statements, would take longer than a run."""
    return FlakyDatabase()


class FlakyDatabase(Database):
    def __init__(self):
        super().__init__("sqlite:///:memory:")
        self.faults = []  # Each spoils one write: "lost" or "applied".
        migrate(self)
        with self.read() as connection:
            self._sqlite = connection.connection.driver_connection
        self._empty = self._sqlite.serialize()

    def emptied(self):
        self.faults.clear()
        self._sqlite.deserialize(self._empty)
        return self

    @contextmanager
    def write(self):
        fault = self.faults.pop() if self.faults else None
        with super().write() as connection:
            yield connection
            if fault == "lost":
                raise DatabaseUnavailable("the connection broke before the commit")
        if fault == "applied":
            raise DatabaseUnavailable("the connection broke during the commit")


class ProjectorProcess:
    def __init__(self, broker, database):
        self.bus = MemoryBus(broker)
        self.projector = Projector(self.bus.log("default"), database, "default")
        self.task = asyncio.create_task(self.projector.run())

    def kill(self):
        self.bus.kill()
        self.task.cancel()


class Run(World):
    def __init__(self, seed, fencing, database):
        super().__init__(seed, fencing)
        self.database = database
        self.projectors = []
        self.sent = []
        self.garbage_offsets = []
        self.deciding_state = None
        self._confirmed = set()

    async def play(self):
        self._start_scheduler()
        self._start_projector()
        await self._set_up()
        agent = asyncio.create_task(self._act_as_nodes())
        for number in range(ROUNDS):
            self._work(number)
            if self.rng.random() < 0.7:
                self.rng.choice(self._faults())()
            await asyncio.sleep(self.rng.choice([0, 0.005, 0.02, 0.2, 1.5]))
            self._replace_the_dead()
        await self._heal_and_drain()
        agent.cancel()

    def judge_its_work(self):
        each_ask_ran_once_within_capacity(self)

    async def _set_up(self):
        await self.settle(*(node(name, vcore=4, lease=2) for name in NODES), seconds=0)
        self._send(*(app(name, commandID=name, completingTimeout=3_600) for name in "ab"))

    def _send(self, *commands):
        self.sent += commands
        self.send(*commands)

    def _work(self, number):
        rng = self.rng
        owner = "a" if number < ROUNDS / 2 or rng.random() < 0.3 else "b"  # So b finds its guarantee lent out.
        for index in range(rng.randint(1, 3)):
            key = f"{owner}-{number}-{index}"
            self._send(ask(key, owner, rng.randint(1, 3), commandID=key))
        if rng.random() < 0.4:
            self._send(rng.choice([one for one in self.sent if one.command_id]))
        if rng.random() < 0.4:
            self._send(command("SyncNode", nodeID=rng.choice(NODES)))  # Only its offset keeps it from repeating.
        if rng.random() < 0.2:
            self.garbage_offsets.append(self.broker.append("default", topics.WORKLOAD, [rng.randbytes(9)]) - 1)
        if rng.random() < 0.3 and (running := self.allocated()):
            self._release(rng.choice(running))

    def _release(self, key):
        if key not in self._confirmed:
            self._confirmed.add(key)
            self._send(release(key, key[0], commandID=f"end-{key}"))

    async def _act_as_nodes(self):
        while True:
            self.send(*(command("Heartbeat", nodeID=name) for name in NODES))
            for requested in self.published(topics.DECISIONS, "Release"):
                self._release(requested.allocation_key)
            await asyncio.sleep(0.9)

    def _drained(self):
        """Every ask must still get to run, once those before it are released."""
        for key in self.allocated():
            self._release(key)
        ended = {one.allocation_key for one in self.published(topics.DECISIONS, "Release") if one.phase == "DONE"}
        return ended == {one.allocation_key for one in of_kind(self.sent, "Ask")}

    async def _heal_and_drain(self):
        for process in (*self.processes, *self.projectors):
            process.bus.fault = None
        self.broker.commit_faults.clear()
        await until(lambda: self._replace_the_dead() or self._drained(), 120)
        await self.settle(seconds=0.5)
        last = len(self.published(topics.EVENTS))
        await until(lambda: self._replace_the_dead() or self._events_stored() >= last)
        await self.leader()
        states = [process.status.replica.state for process in self.processes if process.leads]
        self.deciding_state = max(states, key=lambda state: state.sequences)  # One may still be paused.
        for process in (*self.processes, *self.projectors):
            process.kill()
        await asyncio.sleep(3)

    def _events_stored(self):
        with self.database.read() as connection:
            return connection.exec_driver_sql("SELECT count(*) FROM events").scalar()

    # Processes

    def _start_scheduler(self):
        rng = self.rng
        self.start(
            commands_max=rng.choice([2, 1_000]),
            decisions_max=rng.choice([1, 1_000]),
            work_max=rng.choice([100, 80_000]),
            overlap_from=rng.choice([1, 200]),
            snapshot_facts_min=rng.choice([20, 60]),
        ).skew = rng.choice([0, 0, -30, 30])

    def _start_projector(self):
        self.projectors.append(ProjectorProcess(self.broker, self.database))

    def _replace_the_dead(self):
        for group, start in ((self.processes, self._start_scheduler), (self.projectors, self._start_projector)):
            for process in [process for process in group if process.task.done()]:
                with suppress(asyncio.CancelledError, *([] if process.bus.has_reached_log else [Unavailable])):
                    process.task.result()  # Only a log that is out of reach from the start may stop a service.
                group.remove(process)
            if not group:
                start()

    def _victim(self):
        leaders = [process for process in self.processes if process.leads]
        return self.rng.choice(leaders if leaders and self.rng.random() < 0.8 else self.processes)

    # Faults

    def _faults(self):
        rng = self.rng
        return [
            lambda: self._crash(self._victim()),
            lambda: self._crash(rng.choice(self.projectors)),
            lambda: self._victim().task.cancel(),
            lambda: self._pause(self._victim()),
            lambda: self._victim().bus.stall(11, cut_off=True),
            lambda: self.broker.commit_faults.append(rng.choice(["lost", "applied", "late"])),
            lambda: self.database.faults.append(rng.choice(["lost", "applied"])),
            self._start_scheduler,
            self._start_projector,
            self._elect_a_second_leader,
            self._jump_clock,
            self._damage_snapshot,
        ]

    def _crash(self, process):
        """Now, wherever it waits, or on either side of one of its next calls to the log."""
        if self.rng.random() < 0.3:
            process.kill()
        else:
            process.bus.fault = (self.rng.randrange(20), process.kill)

    def _pause(self, process):
        process.bus.fault = (self.rng.randrange(30), lambda: process.bus.stall(self.rng.choice([1.5, 8])))

    def _elect_a_second_leader(self):
        self._start_scheduler()
        self.broker.depose("default", tell_after=self.rng.uniform(1, 5))

    def _jump_clock(self):
        self._victim().skew += self.rng.choice([-600, -3, 3, 600])

    def _damage_snapshot(self):
        if records := self.topics[topics.SNAPSHOTS].records:
            index = self.rng.randrange(len(records))
            value = bytearray(records[index].value)
            value[self.rng.choice([self.rng.randrange(48), self.rng.randrange(len(value))])] ^= self.rng.randint(1, 255)
            records[index] = msgspec.structs.replace(records[index], value=bytes(value))
            self._crash(self._victim())


class JobsRun(Run):
    """The same faults, under Evenhand's own rules."""

    def __init__(self, seed, fencing, database):
        super().__init__(seed, fencing, database)
        self._jobs = Jobs(self.rng, lease=2)
        self._heard = 0

    def judge_its_work(self):
        messages = [one for name in (topics.DECISIONS, topics.EVENTS, topics.REPLIES) for one in self.published(name)]
        assert violations(self.sent, messages) == []

    async def _set_up(self):
        for one in self._jobs.set_up:
            await self.settle(one, seconds=0)
        self.sent += self._jobs.set_up

    def _work(self, number):
        for _ in range(self.rng.randint(1, 3)):
            self._act(asking=True)
        if self.rng.random() < 0.4:
            self._send(self.rng.choice([one for one in self.sent if one.command_id]))

    def _act(self, asking):
        now, decisions = asyncio.get_running_loop().time(), self.published(topics.DECISIONS)
        for decision in decisions[self._heard :]:
            self._jobs.hear(decision, now)
        self._heard = len(decisions)
        for one in self._jobs.commands(now, asking):
            self._send(msgspec.structs.replace(one, command_id=f"command-{len(self.sent)}"))

    async def _act_as_nodes(self):
        while True:
            self.send(*(command("Heartbeat", nodeID=name) for name in JOB_NODES))
            self._act(asking=False)
            await asyncio.sleep(0.9)

    def _drained(self):
        return self._jobs.finished
