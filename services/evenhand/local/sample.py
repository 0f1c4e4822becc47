"""A sample cluster that never rests: teams whose demand comes in waves, so that they borrow and take back."""

import asyncio
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Final

from evenhand.client import AskHandle, Client, Ended, Gang, Release, TimedOut
from evenhand.client.api import Amounts
from evenhand.client.tasks import Crew

QUEUES: Final = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties:
          scheduling.rules: evenhand
          fairshare.halflife: 5m
          preemption.delay: 3s
          preemption.grace: 30s
        queues:
          - name: research
            resources: {guaranteed: {gpu: 40}}
            queues:
              - {name: language, resources: {guaranteed: {gpu: 12}}}
              - {name: pretraining, resources: {guaranteed: {gpu: 16}}}
              - {name: vision, resources: {guaranteed: {gpu: 12}}}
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


def _nodes() -> Iterator[dict[str, object]]:
    for model, (nodes, size) in _MACHINES.items():
        for number in range(1, nodes + 1):
            yield {
                "kind": "RegisterNode",
                "nodeID": f"{model}-{number}",
                "capacity": size,
                "devices": {"gpu": size["gpu"]} if "gpu" in size else {},
                "attributes": {"model": model, "rack": "west" if number % 2 else "east"},
                "taints": ["batch"] if model == "cpu" else [],
            }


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
        await self._client.send(*_nodes())
        await self._client.submit("wish", queue="root.research.vision", user="vera")
        await self._client.ask("wish", "wish-h100", _gpus(2), node_selector={"model": ["h100"]})  # There is none.
        try:
            for team in _teams():
                self._crew.start(self._follow_wave(team))
            for user in ("lena", "pia"):  # Their guarantee covers one gang, so the other often waits.
                self._crew.start(self._train_in_gangs(user))
            self._crew.start(self._maintain())
            stopping = self._client.on_preemption(
                self._checkpoint, termination_types=["PREEMPTED_BY_SCHEDULER", "STOPPED_BY_RM", "TIMEOUT"]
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
        """A preempted task waits once more. Few users know their run time, so a limit is generous, or else missed."""
        seconds = self._seconds(25, 80)
        limit = math.ceil(seconds * self._random.uniform(0.9, 2))
        tolerations = [] if "gpu" in size else ["batch"]
        ask = await self._client.ask(application, key, size, time_limit=limit, requeue=1, tolerations=tolerations)
        await self._own(ask, [ask], seconds, exit_code=int(self._random.random() < 0.1))

    async def _train_in_gangs(self, user: str) -> None:
        while True:
            await asyncio.sleep(self._seconds(10, 20))
            name, seconds = f"pretrain-{next(self._numbers)}", self._seconds(40, 70)
            gang = await self._client.gang(
                name,
                {f"{name}-rank-{rank}": _gpus(4) for rank in range(4)},
                queue="root.research.pretraining",
                user=user,
                same_attribute="rack",
                time_limit=math.ceil(2 * seconds),
                requeue=2,
                wait=False,
            )
            await self._own(gang, list(gang.members.values()), seconds, exit_code=0)

    async def _own(self, job: AskHandle | Gang, members: list[AskHandle], seconds: float, exit_code: int) -> None:
        """Lets the job run for `seconds`, through as many attempts as that takes, unless the scheduler ends it."""
        while True:
            try:
                await job.allocated()
                await job.ended(seconds)
            except Ended:
                return
            except TimedOut:
                for member in filter(lambda member: member.allocation, members):
                    await member.release(exit_code=exit_code)
            else:
                return

    async def _maintain(self) -> None:
        drain = {"kind": "DrainNode", "nodeID": "l4-4"}
        while True:
            await asyncio.sleep(self._seconds(30, 60))
            await self._client.send(drain | {"evictAfter": self._seconds(20, 30), "reason": "driver update"})
            await asyncio.sleep(self._seconds(40, 60))
            await self._client.send(drain | {"drained": False})

    async def _checkpoint(self, _: Release) -> None:
        await asyncio.sleep(self._seconds(2, 8))

    def _seconds(self, least: float, most: float) -> float:
        return self._random.uniform(least, most) / self._speed
