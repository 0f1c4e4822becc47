"""The routes under /ws/v1 have YuniKorn's names, numbers and units."""

import json
from typing import get_args

import pytest

from evenhand import config
from evenhand.gateway.yunikorn.past import DETAILS
from evenhand.model.messages import ChangeDetail
from tests.gateway.support import API, OWN_RULES, QUEUES, app, ask, bearer, gang, node
from tests.support.waiting import eventually

WS = "/ws/v1"
DEFAULT = f"{WS}/partition/default"
GIB = 2**30
USED = {"vcore": 1500}


def has(shown, **wanted):
    assert {name: shown.get(name) for name in wanted} == wanted


def test_partitions(dev):
    [partition] = dev.get(f"{WS}/partitions")
    capacity = {"vcore": 4000, "memory": 8 * GIB}
    has(
        partition,
        name="default",
        capacity={"capacity": capacity, "usedCapacity": USED, "utilization": {"vcore": 37, "memory": 0}},
        nodeSortingPolicy={"type": "binpacking", "resourceWeights": {"vcore": 2}},
        applications={"Running": 1, "total": 1},
        totalContainers=1,
        totalNodes=1,
    )
    assert [rule["name"] for rule in dev.get(f"{DEFAULT}/placementrules")] == ["provided", "recovery"]
    assert dev.get(f"{WS}/clusters")[0]["partition"] == "default"


def test_queues(dev):
    root = dev.get(f"{DEFAULT}/queues")
    has(root, queuename="root", parent="", isLeaf=False, maxResource={"vcore": 4000, "memory": 8 * GIB}, runningApps=1)
    leaf = root["children"][0]
    has(
        leaf,
        queuename="root.a",
        status="Active",
        isLeaf=True,
        isManaged=True,
        maxResource={"vcore": 8000},
        guaranteedResource={"gpu": 4},
        allocatedResource=USED,
        pendingResource={"vcore": 64_000},
        absUsedCapacity={"vcore": 18},
        maxRunningApps=50,
        preemptionDelay="0.1s",
        sortingPolicy="fifo",
    )
    assert root["children"][1]["preemptionDelay"] == "30s"
    assert dev.get(f"{DEFAULT}/queue/root.a", subtree="") == leaf and "children" not in dev.get(f"{DEFAULT}/queue/root")


def test_nodes(dev):
    [shown] = dev.get(f"{DEFAULT}/nodes")
    has(shown, nodeID="n1", allocated=USED, available={"vcore": 2500, "memory": 8 * GIB}, schedulable=True)
    [allocation] = shown["allocations"]
    has(allocation, allocationKey="train-0", applicationId="train", nodeId="n1", resource=USED, priority="0")
    assert allocation["allocationDelay"] == allocation["allocationTime"] - allocation["requestTime"]
    assert dev.get(f"{DEFAULT}/node/n1") == shown
    by_type = dev.get(f"{WS}/scheduler/node-utilizations")[0]["utilizations"]
    filled = {
        own["type"]: [tenth["bucketName"] for tenth in own["utilization"] if tenth["numOfNodes"]] for own in by_type
    }
    assert filled == {"memory": ["0-10%"], "vcore": ["30-40%"]}


def test_applications(dev):
    train = dev.get(f"{DEFAULT}/application/train")
    has(train, queueName="root.a", user="alice", applicationState="Running", usedResource=USED)
    assert [ask["allocationKey"] for ask in train["requests"] + train["allocations"]] == ["train-big", "train-0"]
    assert train["submissionTime"] <= train["stateLog"][-1]["time"] < train["submissionTime"] + 600 * 10**9
    for path in ("applications/active", "applications/Active?status=running", "queue/root.a/applications"):
        assert dev.get(f"{DEFAULT}/{path}") == [train]
    for path in ("applications/active?status=new", "applications/completed", "queue/root.b/applications/active"):
        assert dev.get(f"{DEFAULT}/{path}") == []
    [rejected] = dev.get(f"{DEFAULT}/applications/rejected")
    has(rejected, applicationID="nowhere", applicationState="Rejected", user="bob")
    assert rejected["rejectedMessage"]


def test_usage_of_users_and_groups(dev):
    def tree(**limits):
        held = {"resourceUsage": USED, "runningApplications": ["train"]}
        return {"queuePath": "root", **held, "children": [{"queuePath": "root.a", **held, "children": [], **limits}]}

    user = {"userName": "alice", "groups": {"train": "vision"}}
    user["queues"] = tree(maxResources={"vcore": 4000}, maxApplications=40)
    group = {"groupName": "vision", "applications": ["train"]}
    group["queues"] = tree(maxResources={"vcore": 6000}, maxApplications=0)
    assert dev.get(f"{DEFAULT}/usage/users") == [dev.get(f"{DEFAULT}/usage/user/alice")] == [user]
    assert dev.get(f"{DEFAULT}/usage/groups") == [dev.get(f"{DEFAULT}/usage/group/vision")] == [group]


def test_the_configuration_can_be_fetched_and_validated_again(dev):
    headers = bearer(dev.tokens["reader"])

    def validate(text):
        return dev.http.post(f"{WS}/validate-conf", content=text, headers=headers).json()

    text = dev.http.get(f"{WS}/config", headers=headers).text
    assert config.load(text).partitions == config.load(QUEUES).partitions
    shown = dev.http.get(f"{WS}/config", headers=headers | {"Accept": "application/json"}).json()
    [partition] = shown["Partitions"]
    has(partition, PlacementRules=[{"Name": "provided", "Create": False}])
    has(partition, NodeSortPolicy={"Type": "binpacking", "ResourceWeights": {"vcore": 2}})
    has(partition["Queues"][0]["Queues"][0], MaxApplications=50, Properties={"preemption.delay": "100ms"})
    assert validate(text) == {"allowed": True, "checksum": shown["Checksum"], "checksumMatch": True}
    assert validate(QUEUES) == {"allowed": True, "checksum": shown["Checksum"], "checksumMatch": False}
    refused = validate(QUEUES.replace("submitacl", "submit"))
    assert not refused["allowed"] and "line 9" in refused["reason"]


def test_history_and_health(dev):
    assert dev.get(f"{WS}/history/apps")[-1]["totalApplications"] == "1"
    assert dev.get(f"{WS}/history/containers")[-1]["totalContainers"] == "1"
    health = dev.get(f"{WS}/scheduler/healthcheck")
    assert health["Healthy"] and set(health["HealthChecks"][0]) == {
        "Name",
        "Succeeded",
        "Description",
        "DiagnosisMessage",
    }


def test_events_in_batches(dev):
    whole = dev.get(f"{WS}/events/batch")
    records = whole["EventRecords"]
    has(whole, LowestID=0, HighestID=len(records) - 1)
    assert dev.get(f"{WS}/events/batch", start=2, count=3)["EventRecords"] == records[2:5]
    assert dev.get(f"{WS}/events/batch", start=10**6) == whole | {"EventRecords": []}
    [allocated] = [record for record in records if record.get("eventChangeDetail") == 303]
    resource = {"resources": {"vcore": {"value": 1500}}}
    has(allocated, type=3, objectID="n1", referenceID="train-0", eventChangeType=2, resource=resource)
    assert set(DETAILS) == set(get_args(ChangeDetail)) and len(set(DETAILS.values())) == len(DETAILS)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        (f"{WS}/partition/other/nodes", 404),
        (f"{DEFAULT}/queue/root.x", 404),
        (f"{DEFAULT}/queue/root.b/application/train", 404),
        (f"{DEFAULT}/usage/user/nobody", 404),
        (f"{DEFAULT}/applications/any", 400),
        (f"{DEFAULT}/applications/active?status=any", 400),
        (f"{WS}/events/stream?count=-1", 400),
    ],
)
def test_errors(dev, path, status):
    response = dev.http.get(path, headers=bearer(dev.tokens["reader"]))
    assert response.status_code == response.json()["status_code"] == status and response.json()["message"]


async def test_the_stream_gives_earlier_events_and_then_new_ones(http):
    await http.post("/api/v1/partitions/default/commands", json=[node(f"n{number}", x=1) for number in range(5)])
    async with http.stream("GET", f"{WS}/events/stream", params={"count": 3}) as stream:
        await http.post("/api/v1/partitions/default/commands", json=node("rack/new", x=1))
        names, lines = [], stream.aiter_lines()
        first = json.loads(await anext(lines))
        async for line in lines:
            names.append(json.loads(line)["objectID"])
            if names[-1] == "rack/new":
                break
    assert names == ["root", "n4", "root", "rack/new"]  # Each node raises root's maximum.
    assert (await http.get(f"{DEFAULT}/node/rack%2Fnew")).json()["nodeID"] == "rack/new"

    async def projected():
        batch = (await http.get(f"{WS}/events/batch")).json()
        return batch.get("EventRecords") and batch

    assert first == {"InstanceUUID": (await eventually(projected))["InstanceUUID"]}


async def test_a_queue_with_a_slash_in_its_name(http):
    queues = QUEUES + "".join(f"          - name: {name}\n" for name in ("c/d", "b/applications", '"e#f"'))
    commands = [{"kind": "Configure", "config": queues}, node("n", x=1), app("x/application/y", "root.c/d", "dom/ada")]
    await http.post("/api/v1/partitions/default/commands", json=[*commands, ask("x/application/y", "k", {"x": 1})])

    async def get(path):
        response = await http.get(f"{DEFAULT}/{path}")
        assert response.status_code == 200, response.text
        return response.json()

    for name in ("root.c/d", "root.c%2Fd", "root.c%252Fd"):
        assert (await get(f"queue/{name}"))["queuename"] == "root.c/d"
        for rest in ("applications", "applications/active"):
            assert [own["applicationID"] for own in await get(f"queue/{name}/{rest}")] == ["x/application/y"]
        assert (await get(f"queue/{name}/application/x/application/y"))["queueName"] == "root.c/d"
    assert (await get("queue/root.b%2Fapplications"))["queuename"] == "root.b/applications"
    assert await get("queue/root.b/applications") == []
    assert (await get("queue/root.e%23f"))["queuename"] == "root.e#f"
    assert (await get("usage/user/dom%252Fada"))["userName"] == "dom/ada"


async def test_gangs_and_drains(http):
    async def send(*commands):
        replies = (await http.post(f"{API}/commands", json=commands)).json()
        assert all(reply["accepted"] for reply in replies), replies

    async def get(path):
        return (await http.get(f"{DEFAULT}/{path}")).json()

    await send({"kind": "Configure", "config": OWN_RULES}, node("n1", gpu=2), node("n2", gpu=2), app("a"))
    await send(gang("a", "runs", 2, {"gpu": 2}), gang("a", "waits", 3, {"gpu": 1}))
    await send({"kind": "UpdateAsk", "applicationID": "a", "allocationKey": "waits", "priority": 7})
    await send({"kind": "DrainNode", "nodeID": "n2"})
    shown = await get("application/a")
    has(shown, applicationState="Running", usedResource={"gpu": 4}, pendingResource={"gpu": 3})
    assert {(each["taskGroupName"], each["nodeId"]) for each in shown["allocations"]} == {
        ("runs", "n1"),
        ("runs", "n2"),
    }
    assert [(each["taskGroupName"], each["priority"]) for each in shown["requests"]] == [("waits", "7")] * 3
    has(await get("queue/root.b"), allocatedResource={"gpu": 4}, pendingResource={"gpu": 3})
    assert [(each["schedulable"], len(each["allocations"])) for each in await get("nodes")] == [(True, 1), (False, 1)]
    await send({"kind": "Release", "applicationID": "a", "allocationKey": "waits"})
    assert (await get("application/a"))["requests"] == []
