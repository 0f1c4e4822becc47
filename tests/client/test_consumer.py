import asyncio
import threading

import pytest

from evenhand.client import Allocation, Client, EvenhandError, Gap, Refused, Release
from evenhand.client.tasks import cancel
from tests.client.cluster import claim, decided, decisions, expire, node, running
from tests.support.waiting import TIMEOUT, eventually


async def test_the_release_is_confirmed_only_after_the_handler_returns(url):
    told, may_return = [], threading.Event()

    def handler(release):
        told.append(release)
        may_return.wait(TIMEOUT)

    async with Client(url) as client:
        consumer = asyncio.create_task(client.on_preemption(handler))
        await client.send(node())
        victim = await running(client, "victim")
        await client.send(*claim())
        [release] = await eventually(lambda: told)
        assert (release.allocation_id, release.preemptor.queue) == (victim.allocation_id, "root.owner")
        assert release.deadline_nano == release.timestamp_nano + 300 * 10**9
        assert [message.phase for message in await decisions(client) if isinstance(message, Release)] == ["REQUESTED"]
        may_return.set()
        assert (await victim.ended(TIMEOUT)).termination_type == "PREEMPTED_BY_SCHEDULER"
        await decided(client, Allocation, allocation_key="claim")
        await cancel(consumer)


@pytest.mark.parametrize("wanted", [{"node_id": "n2"}, {"application_id": "b"}])
async def test_it_can_filter_by_node_or_application(client, crew, wanted):
    for key, node_id in (("a", "n1"), ("b", "n2")):
        await client.send(node(node_id))
        ask = await running(client, key)
    await client.send(*claim("one"), *claim("two"))
    await decided(client, Release, allocation_key="a")
    told = []
    crew.start(client.on_preemption(told.append, **wanted))
    await ask.ended(TIMEOUT)
    assert [release.allocation_key for release in told] == ["b"]


async def test_a_failed_handler_confirms_nothing_and_the_next_consumer_takes_over(client, crew):
    await client.send(node())
    victim = await running(client, "victim")
    await client.send(*claim())
    with pytest.raises(ZeroDivisionError):
        await client.on_preemption(lambda _: 1 / 0)
    assert not [message for message in await decisions(client) if getattr(message, "phase", "") == "DONE"]
    crew.start(client.on_preemption(lambda _: None))
    await victim.ended(TIMEOUT)


async def test_a_slow_handler_cannot_end_the_next_life_of_the_key(client, crew):
    may_return, returned = asyncio.Event(), []

    async def handler(release):
        await may_return.wait()
        returned.append(release)

    consumer = crew.start(client.on_preemption(handler))
    await client.send(node("n1"))
    victim = await running(client, "job", "root.impatient")
    await client.send(*claim())
    await victim.ended(TIMEOUT)
    await client.send(node("n2", vcore=2))
    await client.ask("job", "job", {"vcore": 1})
    position = await client.position("replies")
    may_return.set()
    async for _, reply in client.follow("replies", position):
        if not reply.accepted:
            break
    assert len([message for message in await decisions(client) if getattr(message, "phase", "") == "DONE"]) == 1
    assert not consumer.done()


async def test_with_a_checkpoint_it_resumes_without_a_gap_or_a_repeat(url, tmp_path):
    checkpoint, told = tmp_path / "checkpoint", []

    async def handler(release):
        told.append(release.allocation_key)
        if told == ["confirmed", "interrupted"]:
            await asyncio.Future()

    async def preempted(key, queue="root.default"):
        await client.send(node(key) | {"attributes": {"name": key}})
        ask = await running(client, key, queue)
        submission, owners_ask = claim(f"for-{key}")
        await client.send(submission, owners_ask | {"nodeSelector": {"name": [key]}})
        return ask

    async with Client(url) as client:
        consumer = asyncio.create_task(client.on_preemption(handler, checkpoint=checkpoint))
        await (await preempted("confirmed")).ended(TIMEOUT)
        interrupted = await preempted("interrupted")
        await eventually(lambda: "interrupted" in told)
        await cancel(consumer)
        await (await preempted("missed", "root.impatient")).ended(TIMEOUT)  # by its deadline

        consumer = asyncio.create_task(client.on_preemption(handler, checkpoint=checkpoint))
        await interrupted.ended(TIMEOUT)
        await eventually(lambda: "missed" in told)
        await cancel(consumer)
        assert told == ["confirmed", "interrupted", "interrupted", "missed"]

        await preempted("expired")
        await expire(url)
        with pytest.raises(Gap, match=f"Remove {checkpoint}"):
            await client.on_preemption(handler, checkpoint=checkpoint)


async def test_mistakes_are_refused_and_another_file_is_left_alone(client, tmp_path):
    (file := tmp_path / "notes.json").write_text('{"mine": 1}')
    with pytest.raises(EvenhandError, match="not a checkpoint"):
        await client.on_preemption(print, checkpoint=file)
    assert file.read_text() == '{"mine": 1}'
    with pytest.raises(Refused, match="PREEMPTED_BY_SCHEDULER"):
        await client.on_preemption(print, termination_types=["PREEMPTED"])
