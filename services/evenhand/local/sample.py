"""A sample cluster that never rests: teams whose demand comes in waves, so that they borrow and take back."""

import asyncio
import math
import random
from dataclasses import dataclass
from itertools import count, cycle
from typing import Final

from evenhand.client import Client, Ended, Release, TimedOut
from evenhand.client.api import Amounts
from evenhand.client.tasks import Crew

QUEUES: Final = """
partitions:
  - name: default
    nodesortpolicy: {type: binpacking, resourceweights: {gpu: 10, vcore: 1}}
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 3s, preemption.grace: 30s}
        queues:
          - name: research
            resources: {guaranteed: {gpu: 40}}
            queues:
              - {name: language, resources: {guaranteed: {gpu: 24}}}
              - {name: vision, resources: {guaranteed: {gpu: 16}}}
          - name: product
            resources: {guaranteed: {gpu: 24}}
            queues:
              - {name: search, resources: {guaranteed: {gpu: 12}}}
              - {name: speech, resources: {guaranteed: {gpu: 12}}}
          - {name: analytics, resources: {guaranteed: {vcore: 96}, max: {vcore: 160}}}
          - {name: students, resources: {max: {gpu: 12}}}
"""

_MACHINES: Final[dict[str, tuple[int, Amounts]]] = {
    "a100": (6, {"gpu": 8, "vcore": 64, "memory": "512Gi"}),
    "l4": (4, {"gpu": 4, "vcore": 32, "memory": "128Gi"}),
    "cpu": (2, {"vcore": 96, "memory": "384Gi"}),
}
_WAVE_SECONDS: Final = 150.0
_TICK_SECONDS: Final = 1.0
_APPLICATIONS_PER_TICK_MAX: Final = 3


def _gpus(gpus: int) -> Amounts:
    return {"gpu": gpus, "vcore": 4 * gpus, "memory": f"{24 * gpus}Gi"}


@dataclass
class _Team:
    queue: str
    users: tuple[str, ...]
    projects: tuple[str, ...]
    sizes: tuple[Amounts, ...]
    applications_max: int  # At the crest of its wave.
    crest: float  # When that comes, as a fraction of the wave.
    applications: int = 0


def _teams() -> list[_Team]:
    small, large = (_gpus(1), _gpus(2)), (_gpus(2), _gpus(4))
    cores: tuple[Amounts, ...] = ({"vcore": 8, "memory": "32Gi"}, {"vcore": 16, "memory": "48Gi"})
    return [
        _Team("root.research.vision", ("vera", "viktor"), ("detect", "segment"), large, 8, 0.0),
        _Team("root.product.speech", ("sam", "sofia"), ("transcribe", "voices"), small, 9, 0.1),
        _Team("root.product.search", ("ravi", "rosa"), ("rank", "embed"), small, 7, 0.35),
        _Team("root.research.language", ("lena", "li"), ("finetune", "evaluate"), large, 5, 0.55),
        _Team("root.analytics", ("ana",), ("etl", "report"), cores, 8, 0.8),
        _Team("root.students", ("noor", "tom", "yuki"), ("thesis", "homework"), small, 6, 0.0),
    ]


class Sample:
    """Needs a new stack that is configured with `QUEUES`. A `speed` of 2 halves all of its own times."""

    def __init__(self, client: Client, speed: float = 1.0) -> None:
        self._client = client
        self._speed = speed
        self._random = random.Random(1)
        self._numbers = count(1)
        self._crew = Crew()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await self._client.send(
            *(
                {
                    "kind": "RegisterNode",
                    "nodeID": f"{model}-{number}",
                    "capacity": size,
                    "attributes": {"model": model},
                }
                for model, (nodes, size) in _MACHINES.items()
                for number in range(1, nodes + 1)
            )
        )
        await self._client.submit("wish", queue="root.research.vision", user="vera")
        await self._client.ask("wish", "wish-h100", _gpus(2), node_selector={"model": ["h100"]})  # There is none.
        try:
            for team in _teams():
                self._crew.start(self._follow_wave(team))
            self._crew.start(self._train_in_gangs())
            self._crew.start(self._maintain())
            stopping = self._client.on_preemption(
                self._checkpoint, termination_types=["PREEMPTED_BY_SCHEDULER", "STOPPED_BY_RM"]
            )
            await self._crew.result(self._crew.start(stopping))
        finally:
            await self._crew.close()

    async def _follow_wave(self, team: _Team) -> None:
        for tick in count():
            height = (1 + math.cos(2 * math.pi * (tick * _TICK_SECONDS / _WAVE_SECONDS - team.crest))) / 2
            for _ in range(min(round(team.applications_max * height) - team.applications, _APPLICATIONS_PER_TICK_MAX)):
                team.applications += 1
                self._crew.start(self._run_application(team))
            await asyncio.sleep(_TICK_SECONDS / self._speed)

    async def _run_application(self, team: _Team) -> None:
        choice = self._random.choice
        name, size = f"{choice(team.projects)}-{next(self._numbers)}", choice(team.sizes)
        await self._client.submit(name, queue=team.queue, user=choice(team.users))
        tasks = [self._crew.start(self._run_task(name, f"{name}-{part}", size)) for part in range(choice((1, 2, 2, 3)))]
        await asyncio.wait(tasks)
        team.applications -= 1

    async def _run_task(self, application: str, key: str, size: Amounts) -> None:
        """A preempted task asks once more, and then its owner gives up."""
        for _ in range(2):
            ask = await self._client.ask(application, key, size)
            await ask.allocated()
            try:
                await ask.ended(self._seconds(25, 80))
            except TimedOut:
                await ask.release(exit_code=int(self._random.random() < 0.1))
                break

    async def _train_in_gangs(self) -> None:
        while True:
            await asyncio.sleep(self._seconds(10, 20))
            name = f"pretrain-{next(self._numbers)}"
            try:
                gang = await self._client.gang(
                    name,
                    {f"{name}-rank-{rank}": _gpus(4) for rank in range(4)},
                    queue="root.research.language",
                    user="lena",
                    node_selector={"model": ["a100"]},
                    placeholder_timeout=60,
                    release_together=True,
                )
                await gang.ended(self._seconds(40, 70))
            except TimedOut:
                await self._client.remove(name)
            except Ended:
                continue

    async def _maintain(self) -> None:
        for schedulable in cycle((False, True)):
            await asyncio.sleep(self._seconds(30, 60))
            await self._client.send({"kind": "UpdateNode", "nodeID": "l4-4", "schedulable": schedulable})

    async def _checkpoint(self, _: Release) -> None:
        await asyncio.sleep(self._seconds(2, 8))

    def _seconds(self, least: float, most: float) -> float:
        return self._random.uniform(least, most) / self._speed
