"""A short story, told through the real services: idle GPUs are borrowed, and a gang takes them back."""

import asyncio
from collections.abc import Sequence
from itertools import groupby
from typing import Final, Protocol

from evenhand.audit import Audit, answers, questions
from evenhand.client import Allocation, AskHandle, Client, Gang, Refused, Release
from evenhand.client.tasks import Crew, within
from evenhand.model.quantities import SECOND

QUEUES: Final = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {scheduling.rules: evenhand, preemption.delay: 1s, preemption.grace: 30s}
        queues:
          - {name: speech, resources: {guaranteed: {gpu: 4}}}
          - {name: vision, resources: {guaranteed: {gpu: 4}}}
"""

_NODES: Final = ("gpu-1", "gpu-2")
_GANG: Final = "trainer"
_CHECKPOINT_SECONDS: Final = 0.5
_STORY_SECONDS_MAX: Final = 60.0
_POLL_SECONDS: Final = 0.05


class Narrator(Protocol):
    def heading(self, text: str) -> None: ...

    def say(self, text: str) -> None: ...

    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None: ...


class Story:
    """Needs a new stack that is configured with `QUEUES`."""

    def __init__(self, client: Client, audit: Audit, narrator: Narrator) -> None:
        self._client = client
        self._audit = audit
        self._narrator = narrator
        self._holders: dict[str, Allocation] = {}

    async def tell(self) -> None:
        crew = Crew()
        try:
            async with within(_STORY_SECONDS_MAX, lambda _: "The demo is stuck. Is this machine overloaded?"):
                await self._set_the_scene()
                shards = await self._borrow()
                crew.start(self._client.on_preemption(self._checkpoint, application_id="transcribe"))
                gang = await crew.result(crew.start(self._take_back()))
                await self._give_way(gang, shards)
                await self._show_the_audit()
        finally:
            await crew.close()

    async def _set_the_scene(self) -> None:
        machine = {"kind": "RegisterNode", "capacity": {"gpu": 4}, "devices": {"gpu": 4}}
        await self._client.send(*(machine | {"nodeID": node} for node in _NODES))
        self._narrator.heading("1. Two teams share two nodes of 4 GPUs")
        self._narrator.say("The queues root.speech and root.vision are each guaranteed 4 GPUs. Vision is away.")

    async def _borrow(self) -> list[AskHandle]:
        self._narrator.heading("2. Speech borrows the idle GPUs")
        self._narrator.say("Sam asks for 4 shards of 2 GPUs, twice what his team is guaranteed.")
        await self._client.submit("transcribe", queue="root.speech", user="sam")
        shards = [await self._client.ask("transcribe", f"shard-{n}", {"gpu": 2}, requeue=1) for n in range(1, 5)]
        for shard in shards:
            self._holders[shard.allocation_key] = await shard.allocated()
        self._show_nodes()
        return shards

    async def _take_back(self) -> Gang:
        self._narrator.heading("3. Vision comes back with a gang")
        self._narrator.say("Vera needs 2 GPUs on each node at once. None is free, but her guarantee covers them.")
        members = {f"{_GANG}-{rank}": {"gpu": 2} for rank in range(2)}
        gang = await self._client.gang(_GANG, members, queue="root.vision", user="vera", one_per_node=True)
        self._holders |= gang.allocations
        self._narrator.say("The gang started whole, and only after both had confirmed.")
        self._show_nodes()
        return gang

    async def _give_way(self, gang: Gang, shards: list[AskHandle]) -> None:
        self._narrator.heading("4. The gang finishes")
        self._narrator.say("The preempted shards have waited in their old places, and start again by themselves.")
        preempted = [shard for shard in shards if shard.allocation_key not in self._holders]
        for key, member in gang.members.items():
            await member.release(exit_code=0)
            del self._holders[key]
        for shard in preempted:
            self._holders[shard.allocation_key] = await shard.allocated(attempt=2)
        self._show_nodes()

    async def _checkpoint(self, release: Release) -> None:
        """Speech's handler for preemptions. The client confirms when it returns."""
        assert release.preemptor and release.deadline_nano
        seconds = (release.deadline_nano - release.timestamp_nano) / SECOND
        key, preemptor = release.allocation_key, release.preemptor.application_id
        self._narrator.say(f"Sam's consumer is told: {key} is preempted by {preemptor}, and has {seconds:g} s to stop.")
        await asyncio.sleep(_CHECKPOINT_SECONDS)
        del self._holders[key]
        self._narrator.say(f"{key} has stopped, and the consumer confirms.")

    def _show_nodes(self) -> None:
        holders = {(each.node_id, gpu): key for key, each in self._holders.items() for gpu in each.devices["gpu"]}
        rows = [[node, *(holders.get((node, gpu)) for gpu in range(4))] for node in _NODES]
        self._narrator.table(["NODE", *(f"GPU {gpu}" for gpu in range(4))], rows)

    async def _show_the_audit(self) -> None:
        while not (rows := await asyncio.to_thread(self._settled_preemptions)):
            await asyncio.sleep(_POLL_SECONDS)  # History follows the log at a small distance.
        self._narrator.heading("5. The audit: who displaced whom?")
        self._narrator.say("From SQL history, as `evenhand preemptions` has it:")
        self._narrator.table(
            ["VICTIM", "USER", "QUEUE", "NODE", "DISPLACED BY", "QUEUE HELD", "GUARANTEE", "OUTCOME"],
            [
                [
                    row.allocation_key,
                    row.user,
                    row.queue,
                    row.node_id,
                    row.preemptor and f"{row.preemptor_gang_key} in {row.preemptor.queue}",
                    row.victim.used,
                    row.victim.guaranteed,
                    row.outcome,
                ]
                for row in rows
            ],
        )
        story = await asyncio.to_thread(self._audit.answer, questions.Why(_GANG))
        steps = [next(same) for _, same in groupby(story.lives[-1].steps, lambda step: step.text)]
        self._narrator.heading("6. And why did Vera have to wait?")
        self._narrator.say(f"As `evenhand why {_GANG}` has it:")
        self._narrator.table(
            ["AFTER", "WHAT"],
            [[f"{(step.since_nano - steps[0].since_nano) / SECOND:.1f} s", step.text] for step in steps],
        )

    def _settled_preemptions(self) -> Sequence[answers.PreemptionRow]:
        try:
            rows = self._audit.answer(questions.Preemptions()).rows
        except Refused:  # There is no history at all yet.
            return ()
        return rows if all(row.preemptor_ran for row in rows) else ()
