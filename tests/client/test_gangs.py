import pytest

from evenhand.client import Allocation, Ended, Refused, Release, TimedOut
from tests.client.cluster import claim, decided, decisions, node, running
from tests.support.waiting import TIMEOUT

CORE = {"vcore": 1}
PAIR = {"a": CORE, "b": CORE}


async def real_allocations(client):
    found = await decisions(client)
    return [message.allocation_key for message in found if isinstance(message, Allocation) and not message.placeholder]


async def test_no_member_starts_before_there_is_room_for_all(client, crew):
    await client.send(node("small", vcore=1))
    gathering = crew.start(client.gang("g", {"lead": {"vcore": 2}, "helper": CORE}, tags={"command": "x"}))
    await decided(client, Allocation, allocation_key="helper-placeholder")
    assert await real_allocations(client) == []
    await client.send(node("large", vcore=2))
    gang = await crew.result(gathering)
    assert {key: found.node_id for key, found in gang.allocations.items()} == {"lead": "large", "helper": "small"}
    assert gang.allocations["lead"].tags == {"command": "x"}
    await gang.release()
    assert set(await gang.ended(TIMEOUT)) == {"lead", "helper"}


async def test_a_placeholder_that_is_taken_away_is_replaced(client, crew):
    await client.send(node("n1"))
    gathering = crew.start(client.gang("g", PAIR))
    await decided(client, Allocation, placeholder=True)
    await client.send(*claim())
    await decided(client, Allocation, allocation_key="claim")
    await client.send(node("n2"))
    await decided(client, Allocation, node_id="n2", placeholder=True)
    assert await real_allocations(client) == ["claim"]
    await client.send(node("n3"))
    assert {found.node_id for found in (await crew.result(gathering)).allocations.values()} == {"n2", "n3"}


async def test_a_hard_gang_gives_its_room_back_at_its_timeout(client):
    await client.send(node())
    with pytest.raises(Ended, match="TIMEOUT"):
        await client.gang("g", PAIR, placeholder_timeout=0.1, timeout=TIMEOUT)
    await running(client, "g")
    assert await real_allocations(client) == ["g"]


async def test_the_members_of_a_soft_gang_go_on_alone(client, crew):
    await client.send(node("n1"))
    gathering = crew.start(client.gang("g", PAIR, style="Soft", placeholder_timeout=0.1))
    await decided(client, Allocation, placeholder=False)
    await client.send(node("n2"))
    assert set((await crew.result(gathering)).allocations) == {"a", "b"}


async def test_a_call_that_times_out_leaves_nothing_behind(client):
    await client.send(node())
    with pytest.raises(TimedOut, match="'g' was not placed"):
        await client.gang("g", PAIR, timeout=0.3)
    await running(client, "g")
    with pytest.raises(Refused, match="at least one member"):
        await client.gang("empty", {})


@pytest.mark.parametrize("together", [True, False])
async def test_the_others_can_be_released_when_one_is_preempted(client, crew, together):
    await client.send(node(vcore=2))
    gang = await client.gang("g", PAIR, release_together=together, timeout=TIMEOUT)
    crew.start(client.on_preemption(lambda _: None, termination_types=["PREEMPTED_BY_SCHEDULER", "STOPPED_BY_RM"]))
    await client.send(*claim())
    victim = await decided(client, Release, phase="DONE", termination_type="PREEMPTED_BY_SCHEDULER")
    [other] = [member for key, member in gang.members.items() if key != victim.allocation_key]
    if together:
        assert (await other.ended(TIMEOUT)).message == f"the gang lost its member {victim.allocation_key}"
    else:
        with pytest.raises(TimedOut):
            await other.ended(0.3)


async def test_a_restarted_producer_goes_on_gathering_and_can_use_the_name_again(client):
    await client.send(node("n1"))
    left = {"kind": "Ask", "applicationID": "g", "resource": CORE, "placeholder": True, "taskGroup": "group-1"}
    await client.send(
        {"kind": "SubmitApplication", "applicationID": "g", "user": "u", "placeholderAsk": {"vcore": 2}},
        left | {"allocationKey": "a-placeholder"},
    )
    await client.send(node("n2"))
    gang = await client.gang("g", PAIR, user="u", resume=True, member_tags={"a": {"own": "1"}}, timeout=TIMEOUT)
    assert [allocation.tags for allocation in gang.allocations.values()] == [{"own": "1"}, {}]
    assert (await client.gang("g", PAIR, user="u", resume=True)).allocations == gang.allocations
    await gang.release()
    await client.gang("g", PAIR, user="u", timeout=TIMEOUT)
    assert sorted(await real_allocations(client)) == ["a", "a", "b", "b"]


async def test_what_only_a_whole_gang_can_do_is_refused_with_the_way_on(client):
    with pytest.raises(Refused, match=r"scheduling\.rules"):
        await client.gang("g", PAIR, requeue=1)
    await client.submit("g")  # Nothing is left of it.
