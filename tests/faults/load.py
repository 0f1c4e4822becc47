"""Work for real services, and the loop that sends it."""

import asyncio
import json
import time
from collections import Counter
from itertools import count, groupby

from msgspec.structs import replace

from evenhand.bus import Unavailable
from evenhand.model import commands, messages
from evenhand.model.quantities import Resource
from evenhand.model.topics import DECISIONS, topic_of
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


class Borrowing:
    """Under YuniKorn's rules, one team keeps a small cluster full, while another takes its share back in bursts.

    Each key is released once, and so every command should be accepted. `jobs.Jobs` has the same methods.
    """

    set_up = SET_UP

    def __init__(self, chance):
        self._chance = chance
        self._live = Counter()
        self._numbers = count()
        self._due = {}

    @property
    def finished(self):
        return not self._live.total()

    def commands(self, now, asking):
        for team, live_max in _LIVE_MAX.items():
            if asking and self._live[team] < live_max and (team == "borrower" or self._chance.random() < 0.1):
                for _ in range(min(live_max - self._live[team], 4)):
                    self._live[team] += 1
                    yield new_ask(team, next(self._numbers), self._chance)
        for team, key in [ask for ask, due in self._due.items() if due <= now]:
            del self._due[team, key]
            yield commands.Release(team, key)

    def hear(self, decision, now):
        team, key = decision.application_id, decision.allocation_key
        if isinstance(decision, messages.Allocation):
            self._due[team, key] = now + self._chance.uniform(*_RUN_SECONDS[team])
        elif decision.phase == "DONE":
            self._live[team] -= 1
        elif (team, key) in self._due:
            self._due[team, key] = now


class Load:
    """Sends work without waiting for Replies, so that every fault meets commands in flight. Some go twice."""

    def __init__(self, log, work, chance):
        self.work = work
        self.sent = []
        self.heard = []
        self.asking = True
        self._log = log
        self._chance = chance
        self._numbers = count()
        self._unsent = []

    @property
    def finished(self):
        return self.work.finished and not self._unsent

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            while True:
                new = self.work.commands(time.monotonic(), self.asking)
                self._unsent = [replace(command, command_id=f"load-{next(self._numbers)}") for command in new]
                repeats = self.sent[-1:] if self.asking and self._chance.random() < 0.05 else []
                for topic, commands_there in groupby([*repeats, *self._unsent], topic_of):
                    await self._append(topic, list(map(avro.encode, commands_there)))
                self.sent, self._unsent = self.sent + self._unsent, []
                await asyncio.sleep(_TICK_SECONDS)

    async def _append(self, topic, values):
        while True:
            try:
                return await self._log.append(topic, values)
            except Unavailable:
                await asyncio.sleep(_TICK_SECONDS)

    async def _follow(self):
        async with await self._log.reader({DECISIONS: 0}) as reader:
            while True:
                for record in await reader.read(1):
                    self.heard.append(avro.decode_message(record.value, record.headers))
                    self.work.hear(self.heard[-1], time.monotonic())
