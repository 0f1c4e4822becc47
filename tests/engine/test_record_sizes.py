"""No accepted command can make a record too large: one story, told with every field as large as it may be.

Each character takes four bytes. Seed 0 has everything at its limit, and the others draw some sizes below it.
"""

import json
import random
from bisect import bisect_left
from functools import cache
from typing import get_args

import pytest

from evenhand.engine import Engine, State
from evenhand.journal import Entry
from evenhand.model import commands, limits, messages
from evenhand.model.commands import Delivery
from evenhand.model.quantities import SECOND, Resource
from evenhand.scheduler.outputs import encode_batch
from evenhand.wire import read_command
from tests.engine.cluster import app, ask, node, on_node

WIDE = "\N{GRINNING FACE}"
USER = "u" * limits.NAME_LENGTH_MAX
QUEUES = ["root." + ".".join([letter * 64] * (limits.QUEUE_DEPTH_MAX - 1)) for letter in "ab"]


class Teller:
    """Sends commands as bytes, and encodes each outcome as the leader does. That raises for a record too large."""

    def __init__(self, seed):
        self.heard, self.kinds, self.largest = [], set(), 0
        self._engine, self._now = Engine(State()), 0
        self._chance = random.Random(seed) if seed else None
        self.name = cache(lambda start: start.ljust(self._up_to(limits.NAME_LENGTH_MAX), WIDE))
        self.types = [self.name(f"{number:03}") for number in range(limits.RESOURCE_TYPES_MAX)]

    def _up_to(self, most):
        return self._chance.choice((most, most, self._chance.randint(1, most))) if self._chance else most

    def text(self):
        return WIDE * self._up_to(limits.TEXT_LENGTH_MAX)

    def tags(self, length=None):
        """As many as there can be, unless a `length` is given."""
        count = 4 if length else self._up_to(limits.TAGS_MAX // 4) * 4
        each, rest = divmod(length or limits.TAGS_LENGTH_MAX, count)
        return {chr(ord(WIDE) + number): WIDE * (each - 1 + (number < rest)) for number in range(count)}

    def resource(self, amount):
        return dict.fromkeys(self.types, amount * 2**55)

    def send(self, kind, wait=0, codes=("",), **fields):
        self._now += wait * SECOND
        fields |= {"kind": kind, "commandID": self.name(f"c{len(self.heard)}"), "actor": self.name("actor")}
        outcome = self._engine.step(
            self._now, [Delivery(read_command(json.dumps(fields, ensure_ascii=False).encode()))]
        )
        entry = Entry("log", 1, "leader", outcome.time, {}, outcome.sequences, False, outcome.facts)
        records = encode_batch(entry, outcome)
        self.largest = max(self.largest, *(len(record) for record in records.get("decisions", [b""])))
        (reply,) = (message for message in outcome.messages if isinstance(message, messages.Reply))
        assert reply.code in codes, reply.reason.replace(WIDE, "")
        self.kinds.add(kind)
        self.heard += outcome.messages
        return outcome.messages

    def about(self, key):
        return {"applicationID": self.name(key[0]), "allocationKey": self.name(key)}

    def ask(self, key, amount, **fields):
        self.send("Ask", **self.about(key), resource=self.resource(amount), tags=self.tags(), **fields)

    def release(self, key, **fields):
        self.send("Release", **self.about(key), message=self.text(), exitCode=-(2**31), **fields)

    def submit(self, name, queue, **fields):
        owner = {"user": USER, "groups": [self.name("group")], "tags": self.tags()}
        self.send("SubmitApplication", applicationID=self.name(name), queue=queue, **owner, **fields)

    def look(self, node):
        self.send("SyncNode", nodeID=self.name(node))
        self.send("Query", codes=["", "limit"], nodeID=self.name(node))


def configuration(teller, properties):
    def chain(path, leaf):
        name, _, below = path.partition(".")
        return {"name": name, **({"queues": [chain(below, leaf)]} if below else leaf)}

    owner = {"resources": {"guaranteed": teller.resource(4)}}
    queues = [chain(path.removeprefix("root."), leaf) for path, leaf in zip(QUEUES, ({}, owner), strict=True)]
    limit = {"users": [USER], "maxapplications": 9}
    root = {"name": "root", "submitacl": "*", "properties": properties, "limits": [limit], "queues": queues}
    return json.dumps({"partitions": [{"name": "default", "queues": [root]}]}, ensure_ascii=False)


def tell_the_story(teller):
    node, group = teller.name("n"), teller.text()
    teller.send("Configure", config=configuration(teller, {teller.name("odd"): teller.text()}), message=teller.text())
    teller.send("RegisterNode", nodeID=node, capacity=teller.resource(2), attributes=teller.tags(), lease=3600)
    teller.send("UpdateNode", nodeID=node, capacity=teller.resource(4))
    teller.send("Heartbeat", nodeID=node)
    teller.submit("a", QUEUES[0], placeholderAsk=teller.resource(1))
    teller.submit("b", QUEUES[1])
    teller.submit("nowhere", teller.text(), codes=["placement"])

    teller.ask("a-small", 1, placeholder=True, taskGroup=group)
    teller.ask("a-real", 2, taskGroup=group)
    teller.look("n")
    teller.release("a-small", terminationType="TIMEOUT")
    teller.ask("a-more", 2, taskGroup=teller.text())
    teller.ask("a-unmatched", 1, requiredNode=teller.name("elsewhere"))

    teller.ask("b-owner", 4)
    teller.send("Heartbeat", wait=60, nodeID=node)
    teller.look("n")
    for key in ("a-real", "a-more"):
        teller.release(key, terminationType="PREEMPTED_BY_SCHEDULER")
    teller.send("RemoveApplication", applicationID=teller.name("b"), graceful=True, message=teller.text())
    teller.send("RemoveNode", wait=600, nodeID=node, message=teller.text())
    teller.send("RemoveApplication", applicationID=teller.name("a"), message=teller.text())


def tell_of_jobs(teller):
    """It goes on under Evenhand's own rules, with the largest Allocation that there can be."""
    node, names = teller.name("n"), [teller.name(f"taint{number}") for number in range(32)]
    devices = dict.fromkeys(teller.types[: limits.DEVICE_TYPES_MAX], limits.DEVICES_MAX)
    teller.send("Configure", config=configuration(teller, {"scheduling.rules": "evenhand", "node.quarantine": "1h"}))
    address = {"evenhand.address": teller.text()}
    teller.send(
        "RegisterNode", nodeID=node, capacity=teller.resource(4), attributes=address, devices=devices, taints=names
    )
    teller.submit("a", QUEUES[0])
    teller.submit("b", QUEUES[1])
    member = {"allocationKey": teller.name("a-member"), "resource": teller.resource(4)}
    gang = {"applicationID": teller.name("a"), "gangKey": teller.name("a-gang"), "members": [member]}
    too_many_tags = [member | {"tags": {"one": "more"}}]
    teller.send("AskGang", codes=["limit"], **gang | {"members": too_many_tags}, tags=teller.tags())
    teller.send("AskGang", **gang, tags=teller.tags(), tolerations=names, requeue=1, timeLimit=600)
    teller.ask("a-after", 1, after=[teller.name("a-gang")], tolerations=names)
    teller.send("UpdateAsk", **teller.about("a-gang"), priority=1)
    teller.look("n")

    teller.ask("b-owner", 4, tolerations=names, taskGroup=teller.text(), timeLimit=60)
    teller.send("Heartbeat", wait=60, nodeID=node)
    teller.look("n")
    teller.release("a-member", terminationType="PREEMPTED_BY_SCHEDULER")
    teller.send("Heartbeat", wait=60, nodeID=node)
    teller.release("b-owner", terminationType="TIMEOUT")
    teller.send("DrainNode", nodeID=node, evictAfter=0, reason=teller.text())
    teller.look("n")
    teller.release("a-member", terminationType="PREEMPTED_BY_SCHEDULER")


@pytest.mark.parametrize("seed", range(3))
def test_every_record_fits(seed):
    tell_the_story(teller := Teller(seed))
    tell_of_jobs(teller)
    ends = {message.termination_type for message in teller.heard if isinstance(message, messages.Release)}
    assert ends >= {"TIMEOUT", "PREEMPTED_BY_SCHEDULER", "STOPPED_BY_RM"}
    if not seed:
        assert teller.largest > 0.85 * limits.RECORD_BYTES_MAX
        assert teller.kinds == {kind.__name__ for kind in get_args(commands.Command)}


def test_a_node_state_is_split_before_its_own_names_make_it_too_large():
    """The tags of the last allocation grow until the list no longer goes into one record."""
    teller = Teller(0)
    teller.send("RegisterNode", nodeID=teller.name("n"), capacity={"gpu": 9})
    teller.send("SubmitApplication", applicationID="a", user="ines")
    for number in range(3):
        teller.send("Ask", applicationID="a", allocationKey=str(number), resource={"gpu": 1}, tags=teller.tags(65_536))

    def is_split(length):
        teller.send("Ask", applicationID="a", allocationKey="last", resource={"gpu": 1}, tags=teller.tags(length))
        first, *_ = teller.send("SyncNode", wait=1, nodeID=teller.name("n"))
        teller.send("Release", applicationID="a", allocationKey="last")
        return first.more

    assert 1_000 < bisect_left(range(limits.TAGS_LENGTH_MAX), True, 1_000, key=is_split) < limits.TAGS_LENGTH_MAX


def test_a_message_quotes_only_the_first_types_of_a_large_resource():
    text = str(Resource.parse({f"{number:03}".ljust(500, "x"): 1 for number in range(250)}))
    assert (len(text) < 1.1 * limits.RESOURCE_TEXT_LENGTH_MAX, text.endswith("x and 247 more")) == (True, True)


def test_a_batch_of_sync_nodes_cannot_fill_the_memory(start):
    cluster, tags = start(), dict.fromkeys("abc", "x" * limits.TEXT_LENGTH_MAX)
    cluster.given(node("n1"), app("a"), *(ask(f"a-{number}", tags=tags) for number in range(4)), node("n2"))
    heard = cluster.send(*[on_node("SyncNode", "n1")] * 5_000, on_node("SyncNode", "n2"))
    assert [state.node_id for state in heard.of(messages.NodeState)] == ["n1"] * 11 + ["n2"]
    assert set(heard.refusals) == {"busy"}
    assert cluster.wait(0.001, on_node("SyncNode", "n1")).refusals == []
