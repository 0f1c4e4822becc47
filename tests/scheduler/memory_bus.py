"""A log in memory with Kafka's awkward sides, for a virtual loop.

Offsets are not dense, the topics of a commit show at different moments, a commit may fail and still take effect
(even later), and a member learns late that it has lost its partition. Each process has its own `MemoryBus`, which can
be paused, cut off or killed.
"""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress

from evenhand.bus import (
    Bus,
    CommitFailed,
    Fenced,
    Log,
    LostRecords,
    Membership,
    Reader,
    Span,
    Stored,
    Term,
    Unavailable,
    Writer,
)
from evenhand.bus.interface import Labelled, check_sizes

SESSION_SECONDS = 6.0
TIMEOUT_SECONDS = 10.0


class Topic:
    def __init__(self):
        self.records = []
        self.start = self.end = self.next = 0  # Readers see up to `end`.

    def write(self, name, values):
        labelled = (one if isinstance(one, Labelled) else Labelled(one) for one in values)
        self.records += [
            Stored(name, at, one.value, one.key, one.headers) for at, one in enumerate(labelled, self.next)
        ]
        self.next += len(values)
        return self.next

    def between(self, start, end):
        return self.records[self._index(start) : self._index(end)]

    def keep(self, start, end):
        self.records, self.start, self.end, self.next = self.between(start, end), start, end, end

    def _index(self, offset):
        return bisect_left(self.records, offset, key=lambda stored: stored.offset)


class Broker:
    def __init__(self, rng, fencing=True):
        self.rng = rng
        self.fencing = fencing
        self.topics = defaultdict(lambda: defaultdict(Topic))  # by partition, then topic
        self.epochs = defaultdict(int)
        self.members = []
        self.terms = {}  # by partition
        self.commit_faults = []  # Each spoils one commit: "lost", "applied" or "late".
        self.calls = 0
        self._waiters = []

    def append(self, partition, name, values):
        topic = self.topics[partition][name]
        self.show(topic, topic.write(name, values))
        return topic.end

    def commit(self, partition, epoch, records):
        if self.fencing and epoch != self.epochs[partition]:
            raise Fenced("A newer writer has taken over.")
        ends = {}
        for name, values in records.items():
            topic = self.topics[partition][name]
            ends[name] = topic.write(name, values)
            topic.next += 1  # the transaction's marker
            asyncio.get_running_loop().call_later(self.rng.uniform(0, 0.02), self.show, topic, topic.next)
        return ends

    def fence(self, partition):
        self.epochs[partition] += 1
        for topic in self.topics[partition].values():
            self.show(topic, topic.next)
        return self.epochs[partition]

    def show(self, topic, end):
        topic.end = max(topic.end, min(end, topic.next))
        self.notify()

    def depose(self, partition, tell_after=0.0):
        if term := self.terms.pop(partition, None):
            asyncio.get_running_loop().call_later(tell_after, term.lost.set)
        self.notify()

    def expel(self, bus, tell_after=0.0):
        self.members = [member for member in self.members if member.bus is not bus]
        for partition in [partition for partition, term in self.terms.items() if term.member.bus is bus]:
            self.depose(partition, tell_after)

    def notify(self):
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def change(self):
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter


class MemoryBus(Bus):
    def __init__(self, broker):
        self.broker = broker
        self.dead = self.has_reached_log = False
        self.fault = None  # The number of calls still to pass, and what to do then.
        self._stalled_until = 0.0
        self._cut_off = False

    def log(self, partition):
        return MemoryLog(self, partition)

    async def join(self, partitions):
        return MemoryMembership(self)

    async def close(self):
        self.broker.expel(self)

    def stall(self, seconds, cut_off=False):
        """A paused process goes on as if nothing had happened. One that is cut off sees its calls time out."""
        loop = asyncio.get_running_loop()
        self._stalled_until, self._cut_off = loop.time() + seconds, cut_off
        if seconds > SESSION_SECONDS:
            loop.call_later(SESSION_SECONDS, self.broker.expel, self, seconds - SESSION_SECONDS + 1)

    def kill(self):
        self.dead = True
        asyncio.get_running_loop().call_later(SESSION_SECONDS, self.broker.expel, self)

    async def hop(self, failure=Unavailable):
        """The way to the broker or back. Every call takes both, so a fault can fall on either side of its effect."""
        self.broker.calls += 1
        if self.fault:
            left, act = self.fault
            self.fault = (left - 1, act) if left else None
            if not left:
                act()
        await asyncio.sleep(self.broker.rng.uniform(0.0005, 0.004))
        while (stall := self._stalled_until - asyncio.get_running_loop().time()) > 1e-6:
            if self._cut_off and failure and stall > TIMEOUT_SECONDS:
                await asyncio.sleep(TIMEOUT_SECONDS)
                raise failure("The broker did not answer.")
            await asyncio.sleep(stall)
        if self.dead:
            raise asyncio.CancelledError

    async def call(self, effect, failure=Unavailable):
        await self.hop(failure)
        result = effect()
        await self.hop(failure)
        self.has_reached_log = True
        return result


class MemoryLog(Log):
    def __init__(self, bus, partition):
        self.bus, self.partition = bus, partition
        self.topics = bus.broker.topics[partition]

    def name(self, topic):
        return f"{self.partition}.{topic}"

    async def prepare(self, create=True):
        return await self.bus.call(list)

    create = shards = shard_for = join = None  # Only the feed uses them.

    async def spans(self, topics):
        return await self.bus.call(
            lambda: {name: Span(self.topics[name].start, self.topics[name].end) for name in topics}
        )

    async def ends(self, topics):
        return {name: span.end for name, span in (await self.spans(topics)).items()}

    async def append(self, topic, values):
        check_sizes(values)
        return await self.bus.call(lambda: self.bus.broker.append(self.partition, topic, values))

    async def trim(self, topic, before):
        found = self.topics[topic]
        await self.bus.call(lambda: found.keep(max(before, found.start), found.next))

    async def reader(self, positions):
        return await self.bus.call(lambda: MemoryReader(self, positions))

    async def writer(self):
        return MemoryWriter(self, await self.bus.call(lambda: self.bus.broker.fence(self.partition)))


class MemoryReader(Reader):
    def __init__(self, log, positions):
        self._log, self._positions = log, dict(positions)

    @property
    def positions(self):
        return self._positions

    def seek(self, topic, offset):
        self._positions[topic] = offset

    async def read(self, timeout, records_max=10_000):
        broker, topics = self._log.bus.broker, self._log.topics
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while all(position == topics[name].end for name, position in self._positions.items()):
                    await broker.change()
        await self._log.bus.hop(failure=None)
        names = broker.rng.sample(list(self._positions), len(self._positions))
        found = []
        for name in names:
            topic, position = topics[name], self._positions[name]
            if not topic.start <= position <= topic.next:
                raise LostRecords(name, self._log.name(name), position, topic.start, topic.end)
            if position < topic.end and len(found) < records_max and not (found and broker.rng.random() < 0.3):
                waiting = topic.between(position, topic.end)
                taken = waiting[: records_max - len(found)]
                self._positions[name] = topic.end if len(taken) == len(waiting) else taken[-1].offset + 1
                found += taken
        return found

    async def close(self):
        """It holds nothing."""


class MemoryWriter(Writer):
    def __init__(self, log, epoch):
        self._log, self._epoch = log, epoch

    async def commit(self, records):
        for values in records.values():
            check_sizes(values)
        broker = self._log.bus.broker

        def apply():
            return broker.commit(self._log.partition, self._epoch, records)

        def apply_late():
            with suppress(Fenced):
                apply()

        def effect():
            if not broker.commit_faults:
                return apply()
            fault = broker.commit_faults.pop()
            if fault == "applied":
                apply()
            elif fault == "late":
                asyncio.get_running_loop().call_later(broker.rng.uniform(0, 0.5), apply_late)
            raise CommitFailed("The commit's outcome is unknown.")

        return await self._log.bus.call(effect, CommitFailed)

    async def close(self):
        """It holds nothing."""


class MemoryTerm(Term):
    def __init__(self, member, partition):
        super().__init__()
        self.member, self._partition = member, partition

    def resign(self):
        bus = self.member.bus
        if not bus.dead and bus.broker.terms.get(self._partition) is self:
            bus.broker.depose(self._partition)
        self.lost.set()


class MemoryMembership(Membership):
    def __init__(self, bus):
        self.bus = bus

    async def lead(self, partition):
        broker = self.bus.broker
        while True:
            await self.bus.hop(failure=None)
            if self not in broker.members:
                broker.members.append(self)
            if partition not in broker.terms:
                term = broker.terms[partition] = MemoryTerm(self, partition)
                return term
            while partition in broker.terms:
                await broker.change()

    async def close(self):
        if not self.bus.dead:
            await self.bus.close()
