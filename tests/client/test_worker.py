import asyncio

import pytest

from evenhand.client import Allocation, NodeState, Refused, Release, Runner
from evenhand.client.tasks import cancel
from tests.client.cluster import claim, decided, decisions, running
from tests.support.waiting import TIMEOUT, eventually


class Recorder(Runner):
    """Its work ends only when the test or `kill` says so."""

    def __init__(self):
        self.calls = []
        self.keys = {}
        self.exits = {}

    async def start(self, allocation):
        if "broken" in allocation.tags:
            raise FileNotFoundError("no such image")
        self.keys[allocation.allocation_id] = allocation.allocation_key
        self.exits[allocation.allocation_key] = asyncio.Future()
        self.calls.append(f"start {allocation.allocation_key}")

    async def wait(self, allocation_id):
        return await asyncio.shield(self.exits[self.keys[allocation_id]])

    async def stop(self, allocation_id, seconds):
        self.calls.append(f"stop {self.keys[allocation_id]}")

    async def kill(self, allocation_id):
        await asyncio.sleep(0.1)
        self.calls.append(f"killed {self.keys[allocation_id]}")
        self.exits[self.keys[allocation_id]].set_result(-9)

    async def recover(self):
        return list(self.keys)

    async def forget(self, allocation_id):
        del self.keys[allocation_id]

    async def saw(self, call):
        await eventually(lambda: call in self.calls)


@pytest.fixture
def runner():
    return Recorder()


@pytest.fixture
async def worker(client, crew, runner):
    return crew.start(client.work("n1", {"vcore": 1}, runner, detach=True))


async def test_the_exit_code_reaches_the_producer(client, runner, worker):
    ask = await running(client, "job")
    await runner.saw("start job")
    runner.exits["job"].set_result(7)
    assert (await ask.ended(TIMEOUT)).exit_code == 7
    await eventually(lambda: not runner.keys)
    assert runner.calls == ["start job"]


async def test_work_that_cannot_start_is_released_with_the_cause(client, worker):
    ask = await running(client, "job", tags={"broken": ""})
    assert "no such image" in (await ask.ended(TIMEOUT)).message
    assert not worker.done()


async def test_a_preemption_is_confirmed_when_the_work_has_stopped(client, runner, worker):
    ask = await running(client, "job")
    await runner.saw("start job")
    await client.send(*claim())
    await runner.saw("stop job")
    assert [message.phase for message in await decisions(client) if isinstance(message, Release)] == ["REQUESTED"]
    runner.exits["job"].set_result(143)
    assert (await ask.ended(TIMEOUT)).termination_type == "PREEMPTED_BY_SCHEDULER"
    await runner.saw("start claim")


async def test_stubborn_work_is_killed_at_the_deadline_before_its_successor_starts(client, runner, worker):
    await running(client, "job", "root.impatient")
    await runner.saw("start job")
    await client.send(*claim())
    await runner.saw("start claim")
    assert runner.calls[-2:] == ["killed job", "start claim"]


async def test_placeholders_are_never_started(client, runner, worker):
    await client.gang("g", {"member": {"vcore": 1}}, timeout=TIMEOUT)
    await runner.saw("start member")
    assert runner.calls == ["start member"]


async def test_a_removed_node_kills_its_work_and_comes_back(client, crew, runner):
    crew.start(client.work("n1", {"vcore": 1}, runner, lease=2, detach=True))
    await running(client, "job")
    await runner.saw("start job")
    await client.send({"kind": "RemoveNode", "nodeID": "n1"})
    await running(client, "next")
    await runner.saw("start next")
    assert runner.calls == ["start job", "killed job", "start next"]


async def test_the_next_worker_adopts_kills_and_confirms_as_the_scheduler_says(client, crew, runner):
    worker = crew.start(client.work("n1", {"vcore": 4}, runner, detach=True))
    asks = {key: await running(client, key) for key in ("kept", "cancelled", "asked", "finished")}
    await eventually(lambda: len(runner.calls) == 4)
    await cancel(worker)
    await asks["cancelled"].release()
    await asks["asked"].release(graceful=True)
    runner.exits["finished"].set_result(0)
    await running(client, "new")
    runner.calls.clear()

    crew.start(client.work("n1", {"vcore": 5}, runner, detach=True))
    await runner.saw("start new")
    assert sorted(runner.calls) == ["killed cancelled", "start new", "stop asked"]
    assert (await asks["finished"].ended(TIMEOUT)).exit_code == 0
    await client.ask("new", "needs-the-new-capacity", {"vcore": 2})
    await decided(client, Allocation, allocation_key="needs-the-new-capacity")


async def test_a_node_state_in_several_parts_kills_nothing(client, crew, runner):
    worker = crew.start(client.work("n1", {"vcore": 30}, runner, detach=True))
    for number in range(30):
        await running(client, f"job-{number}", tags=dict.fromkeys("abc", "x" * 16_000))
    await eventually(lambda: len(runner.calls) == 30)
    await cancel(worker)
    runner.calls.clear()

    crew.start(client.work("n1", {"vcore": 31}, runner, detach=True))
    await decided(client, NodeState, more=True)
    await running(client, "new")
    await runner.saw("start new")
    assert runner.calls == ["start new"]


async def test_a_cancelled_worker_stops_its_work_and_keeps_the_allocation(client, crew, runner):
    worker = crew.start(client.work("n1", {"vcore": 1}, runner))
    await running(client, "job")
    await runner.saw("start job")
    worker.cancel()
    await runner.saw("stop job")
    assert not worker.done()
    runner.exits["job"].set_result(143)
    await asyncio.wait([worker])
    assert not [message for message in await decisions(client) if isinstance(message, Release)]


async def test_a_failing_runner_ends_the_worker_and_its_work(client, runner):
    worker = asyncio.create_task(client.work("n1", {"vcore": 1}, runner))
    await running(client, "job")
    await runner.saw("start job")
    failed, runner.exits["job"] = runner.exits["job"], asyncio.Future()
    failed.set_exception(RuntimeError("the daemon is gone"))
    with pytest.raises(RuntimeError, match="daemon"):
        await worker
    assert runner.calls == ["start job", "killed job"]


async def test_a_worker_needs_a_lease(client, runner):
    with pytest.raises(Refused, match="lease"):
        await client.work("n1", {"vcore": 1}, runner, lease=0)
