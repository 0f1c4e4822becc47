"""What the feed says, and that it says it once."""

import asyncio
import io
import json
import random
from pathlib import Path
from typing import get_args

import fastavro
import httpx
import msgspec
import pytest
from msgspec.structs import replace

from evenhand.bus import CommitFailed, open_bus
from evenhand.bus.sqlite import log as sqlite_log
from evenhand.client import Allocation, Client, Release
from evenhand.client.groups import _release_in
from evenhand.feed import publisher, service
from evenhand.journal import JournalError, Position, feed_position, take_snapshot
from evenhand.journal.feed import Bookmark
from evenhand.local.stack import embedded
from evenhand.model.facts import Cause, PreemptionRule
from evenhand.model.steps import JobStep
from evenhand.model.topics import FEED_POSITION
from evenhand.operations import status as operations
from evenhand.wire.feed import decode_step
from evenhand.wire.registry import Registry
from tests.client.cluster import claim, decided, node, running
from tests.feed.support import feeding, records, steps
from tests.support.processes import evenhand
from tests.support.registry import FakeRegistry
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    for name in ("_RETRY_SECONDS", "_READ_SECONDS", "_STANDBY_SECONDS"):
        monkeypatch.setattr(service, name, 0.05)


async def ask_many(client, *keys):
    for key in keys:
        await client.send(*claim(key))


async def test_each_step_of_a_preempted_job_stands_alone(url):
    async with Client(url) as client, feeding(url):
        await client.send(node())
        await client.submit("train", queue="root.default", user="ada")
        victim = await client.ask("train", "victim", {"vcore": "500m"}, tags={"team": "vision"})
        await victim.allocated(TIMEOUT)
        await client.send(*claim())
        request = await decided(client, Release, phase="REQUESTED")
        await client.send({"kind": "Release", "applicationID": "train", "allocationKey": "victim", "exitCode": 143})
        own = [record for record in await records(url) if record.key == b"train"]

    asked, started, stopping, ended = found = [json.loads(record.value) for record in own]
    assert [step["step"] for step in found] == ["ASKED", "STARTED", "STOP_REQUESTED", "ENDED"]
    always = {"user": "ada", "queue": "root.default", "tags": {"team": "vision"}, "resource": {"vcore": 0.5}}
    assert all(step.items() >= (always | {"allocationID": victim.allocation_id}).items() for step in found)
    assert (asked["nodeID"], started["nodeID"], ended["startedNano"]) == (None, "n1", started["timestampNano"])
    why = {
        "nodeID": "n1",
        "cause": "PREEMPTED",
        "terminationType": "PREEMPTED_BY_SCHEDULER",
        "preemptionRule": "GUARANTEE",
        "preemptorAllocationKey": "claim",
        "preemptorQueue": "root.owner",
        "deadlineNano": request.deadline_nano,
        "message": request.message,
    }
    assert stopping.items() >= why.items() and ended.items() >= (why | {"exitCode": 143}).items()
    assert len({step["id"] for step in found}) == 4 and len({record.topic for record in own}) == 1
    labels = [(dict(record.headers)["step"], dict(record.headers).get("node")) for record in own]
    assert labels == [(b"ASKED", None), (b"STARTED", b"n1"), (b"STOP_REQUESTED", b"n1"), (b"ENDED", b"n1")]


async def test_a_standby_goes_on_where_the_leader_stopped(url):
    async with Client(url) as client:
        await ask_many(client, "a")
        leader = feeding(url)
        first = await leader.__aenter__()
        await eventually(lambda: first.role == "leading")
        async with feeding(url) as second:
            await ask_many(client, "b")
            await eventually(lambda: first.records + second.records == 2)
            await leader.__aexit__(None, None, None)
            await ask_many(client, "c")
            assert sorted(step["allocationKey"] for step in await steps(url)) == ["a", "b", "c"]


async def test_commits_of_unknown_fate_repeat_and_lose_nothing(client, quick_url, monkeypatch):
    commit, rng, fates = sqlite_log._Writer.commit, random.Random(1), []

    async def unsure(self, records):
        fates.append(rng.choice(["lost", "unanswered", *["fine"] * 5]) if FEED_POSITION in records else "fine")
        fate = fates[-1]
        ends = fate == "lost" or await commit(self, records)
        if fate != "fine":
            raise CommitFailed(fate)
        return ends

    monkeypatch.setattr(sqlite_log._Writer, "commit", unsure)
    keys = [f"k{number:02}" for number in range(20)]
    async with feeding(quick_url):
        for key in keys:
            await ask_many(client, key)
            found = await steps(quick_url)
    assert sorted(step["allocationKey"] for step in found) == keys and {"lost", "unanswered"} < set(fates)


async def test_a_feed_that_is_behind_every_snapshot_misses_nothing(client, quick_url):
    async with feeding(quick_url):
        await ask_many(client, "a")
        await steps(quick_url)
    await client.send(node())
    async with open_bus(quick_url) as bus:
        await take_snapshot(bus.log("default"))
    async with feeding(quick_url):
        assert [(step["step"], step["user"]) for step in await steps(quick_url)] == [
            ("ASKED", "olga"),
            ("STARTED", "olga"),
        ]


async def test_a_position_that_the_journal_lacks_stops_the_feed_until_it_is_told_to_go_on(client, quick_url):
    async with feeding(quick_url):
        await ask_many(client, "before")
        await steps(quick_url)
    await ask_many(client, "lost")
    async with open_bus(quick_url) as bus:
        elsewhere = Bookmark("x", Position(1000, 1000, "another log"))
        await bus.log("default").append(FEED_POSITION, [msgspec.json.encode(elsewhere)])
    with pytest.raises(JournalError, match=r"after entry 1000.*--from-now"):
        async with feeding(quick_url):
            await asyncio.Future()
    async with feeding(quick_url, from_now=True) as status:
        await eventually(lambda: status.role == "leading")
        await ask_many(client, "after")
        assert {step["allocationKey"] for step in await steps(quick_url)} == {"before", "after"}


async def test_old_positions_are_removed(client, quick_url, monkeypatch):
    monkeypatch.setattr(publisher, "_UPKEEP_SECONDS", 0)
    async with feeding(quick_url), open_bus(quick_url) as bus:
        log = bus.log("default")
        for key in "abcde":
            await ask_many(client, key)
            await steps(quick_url)
        span = (await log.spans([FEED_POSITION]))[FEED_POSITION]
        assert span.end - span.start <= 3 < span.end and await feed_position(log)


async def test_avro_waits_for_the_registry_and_is_read_with_the_schema_there(client, quick_url, caplog):
    await client.send(node())
    await running(client, "job")
    with FakeRegistry() as server:
        server.away = 503
        address = server.url.replace("//", "//ada:s%40cret@")
        async with Registry(address) as registry, feeding(quick_url, registry=registry) as status:
            assert not status.ready
            server.away = None
            _, record = await records(quick_url)
    schema_id = server.subjects["evenhand.default.feed-value"]
    assert record.value[:5] == b"\0" + schema_id.to_bytes(4)
    fields = fastavro.schemaless_reader(io.BytesIO(record.value[5:]), json.loads(server.schemas[schema_id]["schema"]))
    assert fields.items() >= {"step": "STARTED", "nodeID": "n1", "resource": {"vcore": 1000}}.items()
    assert decode_step(record.value, record.headers).resource == {"vcore": 1}
    assert server.logins == {"Basic YWRhOnNAY3JldA=="} and "status 503" in caplog.text and "cret" not in caplog.text


async def test_a_step_that_json_makes_too_large_loses_only_its_tags(client, quick_url):
    resource = {f"{number:03}" + "\U0001f600" * 509: 1 for number in range(250)}
    tags = {str(number): "\x01" * 16_380 for number in range(4)}
    await client.send({**node(), "capacity": resource})
    await client.submit("big", queue="root.default")
    await (await client.ask("big", "big", resource, tags=tags)).allocated(TIMEOUT)
    await client.send({"kind": "Release", "applicationID": "big", "allocationKey": "big", "message": "\x01" * 16_384})
    async with feeding(quick_url):
        found = await steps(quick_url)
    assert [(step["truncated"], len(step["tags"])) for step in found] == [(False, 4), (False, 4), (True, 0)]
    assert found[-1]["resource"] == resource


async def test_the_command_serves_metrics_and_status_notices_when_it_has_stopped(client, quick_url, spawn, monkeypatch):
    await ask_many(client, "a")
    feed = spawn("feed", "--bus", quick_url, "--metrics-port", 0)
    await eventually(lambda: "writing evenhand.default.feed in JSON" in feed.output)
    address = feed.output.partition("health on ")[2].split()[0]
    await eventually(
        lambda: 'evenhand_feed_records_total{partition="default"} 1' in httpx.get(f"{address}/metrics").text
    )
    assert httpx.get(f"{address}/readyz").status_code == 200 and feed.stop() == 0

    monkeypatch.setattr(operations, "_LAG_SECONDS_MAX", 0)
    await ask_many(client, "b", "c")
    async with open_bus(quick_url) as bus:
        log, problems = bus.log("default"), []
        found = await operations._examine_feed(log, (await operations.leadership(log)).time_nano, problems)
    assert found.leader.endswith(f":{feed.pid}") and problems[0].startswith("The feed is 0 s behind")


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "avro needs --registry"), (["--registry", "registry:8081"], "URL is http[s]://")]
)
def test_avro_needs_a_registry(sqlite_url, flags, cause):
    refused = evenhand("feed", "--bus", sqlite_url, "--format", "AVRO", *flags)
    assert refused.returncode and cause in refused.stderr


async def test_a_requeued_job_keeps_its_job_id_and_each_attempt_has_its_own_steps(client, quick_url):
    await client.send(node("n1", gpu=2) | {"devices": {"gpu": 2}})
    await client.submit("train", queue="root.default")
    await (await client.ask("train", "job", {"gpu": 1}, requeue=1, time_limit=60)).allocated(TIMEOUT)
    await client.send({"kind": "RemoveNode", "nodeID": "n1"})
    await client.send(node("n2", gpu=1))
    await decided(client, Allocation, attempt=2)
    async with feeding(quick_url):
        found = await steps(quick_url)
    assert [(step["step"], step["attempt"], step["nodeID"], step["requeued"]) for step in found] == [
        ("ASKED", 1, None, False),
        ("STARTED", 1, "n1", False),
        ("ENDED", 1, "n1", True),
        ("REQUEUED", 2, None, False),
        ("STARTED", 2, "n2", False),
    ]
    assert {step["jobID"] for step in found} == {found[0]["allocationID"]} != {found[-1]["allocationID"]}
    assert (found[2]["cause"], found[2]["devices"]) == ("NODE_REMOVED", {"gpu": [0]})
    assert found[1]["endsByNano"] == found[1]["startedNano"] + 60 * 10**9


def test_the_manual_names_every_field_and_code():
    page = (Path(__file__).parents[2] / "docs" / "feed.md").read_text()
    codes = {*get_args(Cause), *get_args(PreemptionRule)} - {"DEADLINE"}  # That only completes a request.
    assert [name for name in (*JobStep.__struct_encode_fields__, *codes) if f"`{name}`" not in page] == []


async def test_each_member_of_a_gang_has_its_steps_in_each_attempt(tmp_path):
    async with embedded(tmp_path) as stack, Client(stack.bus_url) as client:
        await client.send(node("n1"), node("n2"))
        await client.submit("train")
        members = [{"allocationKey": f"m{rank}", "resource": {"vcore": 1}} for rank in range(2)]
        await client.send(
            {"kind": "AskGang", "applicationID": "train", "gangKey": "g", "members": members, "requeue": 1}
        )
        lost = await decided(client, Allocation, allocation_key="m0")
        await client.send({"kind": "RemoveNode", "nodeID": lost.node_id}, node("n3"))
        request = await decided(client, Release, phase="REQUESTED")
        await client.send({"kind": "Release", "applicationID": "train", "allocationKey": "m1"})
        await decided(client, Allocation, allocation_key="m1", attempt=2)
        found = await steps(stack.bus_url)
    first, second = ([step["step"] for step in found if step["rank"] == rank] for rank in range(2))
    assert first == ["ASKED", "STARTED", "ENDED", "REQUEUED", "STARTED"]
    assert second == ["ASKED", "STARTED", "STOP_REQUESTED", "ENDED", "REQUEUED", "STARTED"]
    assert {(step["gangKey"], step["gangSize"], step["jobID"]) for step in found} == {("g", 2, lost.allocation_id)}
    [step] = [decode_step(json.dumps(step).encode(), ()) for step in found if step["step"] == "STOP_REQUESTED"]
    assert step.cause == "GANG_LOST" and _release_in(step) == replace(request, sequence=0)
