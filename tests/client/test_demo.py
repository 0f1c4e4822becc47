import asyncio
import re

from evenhand.client import Allocation, Client, Release
from evenhand.client.tasks import Crew
from evenhand.local import sample
from evenhand.local.stack import embedded
from tests.support.processes import evenhand
from tests.support.waiting import TIMEOUT, wait_for


def test_the_demo_tells_who_displaced_whom(tmp_path):
    elsewhere = {"EVENHAND_BUS": f"sqlite:///{tmp_path}/mine.db", "EVENHAND_PARTITION": "mine", "TMPDIR": str(tmp_path)}
    result = evenhand("demo", cwd=tmp_path, env=elsewhere)
    assert (result.returncode, result.stderr) == (0, "")
    told = re.findall(r"(shard-\d) is preempted by trainer", result.stdout)
    audited = re.findall(r"(shard-\d) +sam +root.speech +gpu-\d +trainer in root.vision", result.stdout)
    assert len(told) == 2
    assert sorted(told) == sorted(audited)
    assert not list(tmp_path.iterdir())


def test_other_commands_find_the_sample_cluster(spawn, tmp_path):
    demo = spawn("demo", "--serve", "--port", 0, cwd=tmp_path)
    wait_for(lambda: "is running" in demo.output)
    wait_for(lambda: "allocated" in evenhand("tail", "decisions", "--from-start", "--no-follow", cwd=tmp_path).stdout)
    assert demo.stop() == 0


async def test_the_sample_cluster_has_preemptions_gangs_and_every_team(tmp_path):
    queues = sample.QUEUES.replace("preemption.delay: 3s", "preemption.delay: 100ms")
    wanted = {"PREEMPTED_BY_SCHEDULER", "STOPPED_BY_RM", "gang", "attempt 2", "root.analytics", "root.students"}

    async def watch(client):
        async for _, decision in client.follow("decisions", 0):
            if isinstance(decision, Allocation):
                wanted.difference_update([decision.queue, decision.gang and "gang", f"attempt {decision.attempt}"])
            elif isinstance(decision, Release) and decision.phase == "DONE":
                wanted.discard(decision.termination_type)
            if not wanted:
                return

    crew = Crew()
    async with embedded(tmp_path, queues) as stack, Client(stack.bus_url) as client, asyncio.timeout(TIMEOUT):
        try:
            crew.start(sample.Sample(client, speed=20).run())
            await crew.result(crew.start(watch(client)))
        finally:
            await crew.close()
    assert not wanted
