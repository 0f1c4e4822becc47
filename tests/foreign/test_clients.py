"""Clients that share no code with Evenhand, against the real scheduler on Kafka."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from evenhand.bus import open_bus
from evenhand.bus.settings import parse_url
from evenhand.local.jars import KAFKA_VERSION, resolve
from evenhand.local.process import require
from evenhand.model.messages import Allocation
from evenhand.model.topics import DECISIONS, REPLIES
from evenhand.wire.json import encode_lines
from tests.faults.load import SET_UP
from tests.support.invariants import only
from tests.support.processes import Process
from tests.support.streams import published
from tests.support.waiting import TIMEOUT, eventually

PROTOCOL = Path(__file__).parents[2] / "docs" / "protocol.md"


class Cluster:
    def __init__(self, url, log):
        self.brokers = ",".join(parse_url(url).servers)
        self.prefix = log.name("")
        self.log = log

    def kcat(self, topic, lines, *options):
        command = [require("kcat", "kcat"), "-P", "-b", self.brokers, "-t", self.prefix + topic, *options]
        subprocess.run(command, input=lines, check=True, timeout=TIMEOUT)

    async def messages(self, topic, count):
        async def enough():
            messages = await published(self.log, topic)
            return len(messages) >= count and messages

        return await eventually(enough)


@pytest.fixture
async def cluster(kafka_url, spawn):
    async with open_bus(kafka_url) as bus:
        await bus.log("default").prepare()
        spawn("scheduler", "--bus", kafka_url)
        yield Cluster(kafka_url, bus.log("default"))


async def test_the_kcat_commands_of_the_docs_get_an_allocation(cluster):
    script = re.search(r"```sh\n(kcat .*?)```", PROTOCOL.read_text(), re.DOTALL)[1]
    script = script.replace("localhost:9092", cluster.brokers).replace("evenhand.default.", cluster.prefix)
    require("kcat", "kcat")
    subprocess.run(["sh", "-ec", script], check=True, timeout=TIMEOUT)

    (allocation,) = await cluster.messages(DECISIONS, 1)
    assert (allocation.allocation_key, allocation.node_id) == ("train-0", "gpu-1")
    assert allocation.resource.stored == {"gpu": 1, "vcore": 500}


async def test_keys_headers_compression_and_null_values_from_kcat_do_no_harm(cluster):
    def sync(command_id):
        return b'key|{"kind": "SyncNode", "nodeID": "n", "commandID": "%s"}\n' % command_id

    cluster.kcat("commands.nodes", sync(b"headers"), "-K|", "-H", "empty=", "-H", "null", "-H", b"\xff\xfe=\x80")
    cluster.kcat("commands.nodes", b"key|\n", "-K|", "-Z")
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        padding = b" " * 2000  # kcat compresses only what becomes smaller.
        cluster.kcat("commands.nodes", sync(codec.encode()).replace(b"}", padding + b"}"), "-K|", "-z", codec)

    replies = await cluster.messages(REPLIES, 6)
    assert [(reply.command_id, reply.reason) for reply in replies] == [
        ("headers", ""),
        (None, "the record is empty"),
        *((codec, "") for codec in ("gzip", "snappy", "lz4", "zstd")),
    ]


async def test_java_asks_and_reads_its_allocation_and_a_preemption(cluster, first_release, tmp_path):
    """The program and its schemas are those of release 0.1, and the scheduler is this one, on a new log."""
    program = Path(__file__).with_name("Producer.java")
    assert program.read_bytes() == (first_release.source / "tests/foreign/Producer.java").read_bytes()

    def send(topic, **command):
        cluster.kcat(topic, encode_lines([command | {"commandID": command["kind"]}]))

    send("commands.config", kind="Configure", config=SET_UP[0].config.replace('{"gpu": 4}', "{}"))
    send("commands.nodes", kind="RegisterNode", nodeID="gpu-1", capacity={"gpu": 8, "vcore": 8})
    await cluster.messages(REPLIES, 2)
    jars = resolve(f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}", "org.apache.avro:avro:1.12.0")
    java = [
        require("java", "a JDK"),
        "-XX:TieredStopAtLevel=1",
        "-cp",
        f"{jars}/*",
        program,
    ]
    schemas = first_release.source / "schemas/v1"
    with Process([*java, cluster.brokers, cluster.prefix, schemas], tmp_path / "java.log") as producer:
        try:
            await eventually(lambda: "train-0" in producer.output or producer.poll() is not None)
            send("commands.workload", kind="SubmitApplication", applicationID="owner", user="bo", queue="root.owner")
            send("commands.workload", kind="Ask", applicationID="owner", allocationKey="urgent", resource={"gpu": 8})
            assert producer.wait(TIMEOUT) == 0, producer.output
        finally:
            producer.kill()

    allocation, request, done = (json.loads(line) for line in producer.output.splitlines() if line.startswith("{"))
    assert (allocation["nodeID"], allocation["tags"]) == ("gpu-1", {"image": "trainer"})
    assert allocation["resource"] == {"gpu": 8, "vcore": 1500}
    assert request["preemptor"] == {"allocationKey": "urgent", "applicationID": "owner", "queue": "root.owner"}
    assert request["deadlineNano"] > request["timestampNano"]
    assert (done["terminationType"], done["exitCode"]) == ("PREEMPTED_BY_SCHEDULER", 143)
    placed = only(Allocation, await cluster.messages(DECISIONS, 4))
    assert [(each.allocation_key, each.resource.get("vcore")) for each in placed] == [
        ("train-0", 1.5),
        ("urgent", None),
    ]
