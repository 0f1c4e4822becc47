"""A small cluster that one team keeps full, while another takes its share back in bursts."""

import asyncio
import json
import random
import time
from collections import Counter
from itertools import count

from msgspec.structs import replace

from evenhand.bus import Unavailable
from evenhand.model import commands, messages
from evenhand.model.quantities import Resource
from evenhand.model.topics import DECISIONS, WORKLOAD
from evenhand.wire import avro

_TICK_SECONDS = 0.05
_LIVE_MAX = {"borrower": 30, "owner": 8}
_RUN_SECONDS = {"borrower": (0.3, 1.5), "owner": (0.0, 0.2)}

_QUEUES = [
    {"name": "borrower", "resources": {"guaranteed": {"gpu": 4}, "max": {"gpu": 32}}},
    {"name": "owner", "resources": {"guaranteed": {"gpu": 24}}, "properties": {"preemption.delay": "10ms"}},
]
_ROOT = {"name": "root", "submitacl": "*", "queues": _QUEUES}
SET_UP = [
    commands.Configure(json.dumps({"partitions": [{"name": "default", "queues": [_ROOT]}]})),
    *(commands.RegisterNode(f"node-{number}", Resource.of({"gpu": 8})) for number in range(4)),
    *(commands.SubmitApplication(team, team, f"root.{team}", completing_timeout=86_400) for team in _LIVE_MAX),
]


def new_ask(team, number, chance):
    size = chance.choice((1, 2) if team == "borrower" else (2, 4))
    return commands.Ask(team, f"{team}-{number}", Resource.of({"gpu": size}))


class Load:
    """Asks and releases without waiting for Replies, so that every fault meets commands in flight.

    Each key is released once, and so every command should be accepted. Some are sent twice on purpose.
    """

    def __init__(self, log, seed):
        self.sent = []
        self.heard = []
        self.live = Counter()
        self.asking = True
        self._log = log
        self._chance = random.Random(seed)
        self._numbers = count()
        self._due = {}
        self._released = set()

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            while True:
                await self._send([*self._asks(), *self._releases()])
                await asyncio.sleep(_TICK_SECONDS)

    def _asks(self):
        for team, live_max in _LIVE_MAX.items():
            if self.asking and self.live[team] < live_max and (team == "borrower" or self._chance.random() < 0.1):
                for _ in range(min(live_max - self.live[team], 4)):
                    self.live[team] += 1
                    yield new_ask(team, next(self._numbers), self._chance)

    def _releases(self):
        now = time.monotonic()
        for team, key in [ask for ask, due in self._due.items() if due <= now]:
            del self._due[team, key]
            self._released.add(key)
            yield commands.Release(team, key)

    async def _send(self, batch):
        repeats = self.sent[-1:] if self.asking and self._chance.random() < 0.05 else []
        batch = [replace(command, command_id=f"load-{next(self._numbers)}") for command in batch]
        values = [avro.encode(command) for command in (*repeats, *batch)]
        while values:
            try:
                await self._log.append(WORKLOAD, values)
                break
            except Unavailable:
                await asyncio.sleep(_TICK_SECONDS)
        self.sent += batch

    async def _follow(self):
        async with await self._log.reader({DECISIONS: 0}) as reader:
            while True:
                for record in await reader.read(1):
                    self._hear(avro.decode_message(record.value, record.headers))

    def _hear(self, decision):
        self.heard.append(decision)
        team, key = decision.application_id, decision.allocation_key
        if isinstance(decision, messages.Allocation):
            self._due[team, key] = time.monotonic() + self._chance.uniform(*_RUN_SECONDS[team])
        elif decision.phase == "DONE":
            self.live[team] -= 1
        elif key not in self._released:
            self._due[team, key] = 0
