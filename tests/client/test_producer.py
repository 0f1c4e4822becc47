import asyncio
import threading

import pytest

from evenhand.bus import Unavailable
from evenhand.client import Allocation, BlockingClient, Client, Ended, EvenhandError, Gap, Refused, TimedOut
from tests.client.cluster import decisions, expire, node, running, scheduler
from tests.support.waiting import TIMEOUT


async def test_an_ask_waits_runs_and_ends(url):
    async with Client(url) as client:
        await client.submit("train", user="vera")
        ask = await client.ask("train", "t", {"vcore": 0.5, "memory": "1Gi"}, tags={"command": "x"})
        with pytest.raises(TimedOut, match=r"'t' still waits after 0\.05 s"):
            await ask.allocated(0.05)
        await client.send(node(vcore=1, memory="1Gi"))
        allocation = await ask.allocated(TIMEOUT)
        assert (allocation.node_id, allocation.user, allocation.tags) == ("n1", "vera", {"command": "x"})
        assert allocation.resource == {"vcore": 0.5, "memory": 2**30}
        await ask.release(exit_code=3, message="done")
        release = await ask.ended(TIMEOUT)
        assert (release.allocation_id, release.exit_code, release.message) == (ask.allocation_id, 3, "done")


async def test_rejections_raise_with_their_reason(client):
    with pytest.raises(Refused, match="nowhere") as unknown:
        await client.ask("nowhere", "k", {"vcore": 1})
    assert unknown.value.code == "unknown"
    await client.submit("app")
    with pytest.raises(Refused, match="app") as conflict:
        await client.submit("app")
    assert conflict.value.code == "conflict"
    await client.submit("app", exist_ok=True)
    with pytest.raises(Refused, match="user"):
        await client.submit("other", user="not a name", exist_ok=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resource": {"memory": "4GB"}}, "unknown suffix"),
        ({"priority": 2**40}, "priority"),
        ({"tags": {"a": 1}}, "tags"),
        ({"node_selector": {"model": "A100"}}, "nodeSelector"),
    ],
)
async def test_bad_arguments_are_refused_before_sending(sqlite_url, options, cause):
    async with Client(sqlite_url) as client:
        with pytest.raises(Refused, match=cause):
            await client.ask("app", "key", **{"resource": {"vcore": 1}} | options)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"nodeID": "\ud800"}, "surrogate"),
        ({"lease": float("nan")}, "lease"),
        ({"capacity": {"gpu": object()}}, "gpu"),
        ({"capacty": {}}, "did you mean capacity"),
    ],
)
async def test_one_malformed_command_keeps_all_from_being_sent(client, fields, cause):
    with pytest.raises(Refused, match=cause):
        await client.send(node("good"), node("bad") | fields)
    assert (await client.send(node("good") | {"kind": "registernode"}))[0].accepted


async def test_an_ask_that_is_withdrawn_does_not_wait_for_ever(client):
    await client.submit("app")
    ask = await client.ask("app", "key", {"gpu": 1})
    await client.remove("app", message="no budget")
    with pytest.raises(Ended, match="no budget") as ended:
        await ask.allocated(TIMEOUT)
    assert ended.value.release.node_id is None


async def test_a_late_release_leaves_the_next_life_of_the_key_alone(client):
    await client.send(node())
    first = await running(client, "job")
    await first.release()
    await first.release()
    second = await client.ask("job", "job", {"vcore": 1})
    await first.release()
    assert (await second.allocated(TIMEOUT)).allocation_id != first.allocation_id
    assert [message.allocation_id for message in await decisions(client) if hasattr(message, "phase")] == [
        first.allocation_id
    ]


async def test_a_restarted_producer_finds_its_allocation(client, quick_url):
    await client.send(node())
    ask = await running(client, "job")
    async with Client(quick_url) as restarted:
        again = await restarted.ask("job", "job", {"vcore": 1}, resume=True)
        assert await again.allocated(0) == await ask.allocated()
        await ask.release(exit_code=0)
        assert (await again.ended(TIMEOUT)).exit_code == 0


async def test_many_tasks_share_one_client(url):
    async with Client(url) as client:
        await client.send(node(vcore=300))
        await client.submit("app")
        asks = await asyncio.gather(*(client.ask("app", f"k{number}", {"vcore": 1}) for number in range(300)))
        keys = [(await ask.allocated(TIMEOUT)).allocation_key for ask in asks]
    assert keys == [f"k{number}" for number in range(300)]


async def test_commands_take_effect_in_order_across_topics(url):
    submit = {"kind": "SubmitApplication", "applicationID": "app", "user": "u"}
    adopt = {"kind": "Ask", "applicationID": "app", "allocationKey": "k", "resource": {"vcore": 1}, "nodeID": "n1"}
    remove = {"kind": "RemoveNode", "nodeID": "n1", "commandID": "twice"}
    async with Client(url) as client:
        replies = await client.send(submit, adopt, node(), adopt, remove, remove, adopt)
    assert [reply.accepted for reply in replies] == [True, False, True, True, True, True, False]


async def test_a_retry_after_a_doubtful_append_takes_effect_once(client, monkeypatch):
    log = client._connection.transport.log
    append, appended = log.append, []

    async def lose_the_first_answer(topic, values):
        appended.append(values)
        offset = await append(topic, values)
        if len(appended) == 1:
            raise Unavailable("the connection broke")
        return offset

    monkeypatch.setattr(log, "append", lose_the_first_answer)
    await client.submit("once")
    assert len(appended) == 2
    assert appended[0] == appended[1]


async def test_a_command_waits_for_the_next_leader(bus_url):
    async with Client(bus_url, timeout=TIMEOUT) as client:
        with scheduler(bus_url):
            await client.submit("app")
            waiting = await client.ask("app", "key", {"vcore": 1})
        sending = asyncio.create_task(client.send(node()))
        assert not (await asyncio.wait([sending], timeout=0.2))[0]
        with scheduler(bus_url):
            assert (await sending)[0].accepted
            assert (await waiting.allocated(TIMEOUT)).node_id == "n1"


async def test_silence_and_missing_topics_are_explained(bus_url):
    async with Client(bus_url, timeout=1) as client:
        with pytest.raises(TimedOut, match=r"No scheduler answered within 1 s for partition 'default'"):
            await client.submit("app")


def test_without_a_cluster_the_client_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EvenhandError, match="EVENHAND_BUS"):
        BlockingClient()


async def test_following_resumes_at_a_position_and_notices_what_has_expired(url):
    async with Client(url) as client:
        await client.send(node(vcore=3))
        for key in "ab":
            await running(client, key)
        until = await client.position("decisions")
        await running(client, "c")
        (after_a, a), (_, b) = [item async for item in client.follow("decisions", 0, until=until)]
        assert (a.allocation_key, b.allocation_key) == ("a", "b")
        assert [message async for _, message in client.follow("decisions", after_a, until=until)] == [b]
        await expire(url)
        with pytest.raises(Gap, match="expired"):
            await anext(client.follow("decisions", after_a))
        with pytest.raises(Refused, match="'journal' cannot be followed"):
            await client.position("journal")


def test_the_blocking_twin_has_every_method_of_the_async_client():
    from evenhand import client

    for name in ("Client", "AskHandle", "Gang"):
        public = {method for method in dir(getattr(client, name)) if not method.startswith("_")}
        assert public == {method for method in dir(getattr(client, f"Blocking{name}")) if not method.startswith("_")}


def test_the_blocking_twin_works_and_closing_ends_its_calls(quick_url):
    threads = set(threading.enumerate())
    with BlockingClient(quick_url) as client:
        consumer = threading.Thread(target=client.on_preemption, args=[print])
        consumer.start()
        client.send(node(vcore=2))
        gang = client.gang("pair", {"a": {"vcore": 1}, "b": {"vcore": 1}}, timeout=TIMEOUT)
        gang.members["a"].release(exit_code=1)
        gang.release()
        assert {key: release.exit_code for key, release in gang.ended(TIMEOUT).items()} == {"a": 1, "b": None}
        assert isinstance(next(client.follow("decisions", 0))[1], Allocation)
        with pytest.raises(Refused):
            client.remove("nothing")
    consumer.join(TIMEOUT)
    assert not consumer.is_alive()
    assert not [thread for thread in set(threading.enumerate()) - threads if thread.name == "evenhand"]
    with pytest.raises(EvenhandError, match="closed"):
        client.submit("late")
