"""Kafka's ecosystem on Evenhand's topics: Apicurio Registry, Confluent's serializers, Connect and Kafka's tools.

They are downloaded on first use and need several more JVMs, so this runs only when it is named:
`scripts/test tests/foreign/ecosystem.py`.
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import httpx
import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from evenhand.bus.settings import parse_url
from evenhand.client import BlockingClient
from evenhand.history.migrate import migrate
from evenhand.local.jars import KAFKA_VERSION, resolve
from evenhand.local.process import HOST, Server, free_ports, require, run
from evenhand.model.topics import COMMAND_TOPICS, EVENTS, FEED, JOURNAL, WORKLOAD
from evenhand.wire.schemas import DIRECTORY
from tests.client.cluster import node
from tests.support.processes import freeze
from tests.support.waiting import TIMEOUT, wait_for

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
CONNECT = [f"org.apache.kafka:connect-{part}:4.3.1" for part in ("runtime", "file", "json")]


@contextmanager
def java(name, directory, started, *arguments):
    command = [require("java", "Java 17"), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", *arguments]
    server = Server(name, command, directory / f"{name}.log", cwd=directory)
    try:
        server.wait_until(partial(server.has_logged, started))
        yield server
    finally:
        server.stop(signal.SIGKILL)


@pytest.fixture
def registry(tmp_path):
    goal = ["dependency:copy", f"-Dartifact={APICURIO}", "-DoutputDirectory=."]
    run("Maven", [require("mvn", "Maven"), "--batch-mode", *goal], tmp_path / "maven.log", cwd=tmp_path)
    shutil.unpack_archive(*tmp_path.glob("*.tar.gz"), tmp_path)
    (port,), (jar,) = free_ports(1), tmp_path.glob("*runner.jar")
    where = f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"
    with java("registry", tmp_path, "Listening on", *where, "-jar", jar) as server:
        server.url = f"http://{HOST}:{port}/apis/ccompat/v6"
        wait_for(lambda: httpx.get(f"{server.url}/subjects", timeout=TIMEOUT).is_success)
        yield server


def test_confluents_serializers_send_an_ask_and_read_the_feed(kafka_url, registry, spawn):
    settings = parse_url(kafka_url)
    brokers, name = {"bootstrap.servers": ",".join(settings.servers)}, partial(settings.topic_name, "default")
    scheduler = spawn("scheduler", "--bus", kafka_url, "--registry", registry.url)
    spawn("feed", "--bus", kafka_url, "--format", "avro", "--registry", registry.url)
    schemas, producer = SchemaRegistryClient({"url": registry.url}), Producer(brokers)
    sending = SerializationContext(name(WORKLOAD), MessageField.VALUE)

    def serialized(kind, **fields):
        text = (DIRECTORY / "v1" / "commands" / f"{kind}.avsc").read_text()
        serializer = AvroSerializer(schemas, text, conf={"subject.name.strategy": topic_record_subject_name_strategy})
        return serializer(fields, sending)

    commands = [
        b"\0\0\1\0\0 under an ID that the registry lacks",
        serialized("SubmitApplication", applicationID="train", user="ada"),
        serialized("Ask", applicationID="train", allocationKey="one", resource={"vcore": 500}, tags={"team": "é"}),
    ]
    with BlockingClient(kafka_url, timeout=TIMEOUT) as client:
        client.send(node())
        freeze(registry.pid)
        for command in commands:
            producer.produce(name(WORKLOAD), command)
        assert producer.flush(TIMEOUT) == 0
        wait_for(lambda: "does not answer" in scheduler.output)
        client.submit("meanwhile")
        os.kill(registry.pid, signal.SIGCONT)

    deserializer, steps = AvroDeserializer(schemas), []
    with closing(Consumer(brokers | {"group.id": secrets.token_hex(4), "auto.offset.reset": "earliest"})) as consumer:
        consumer.subscribe([name(FEED)])
        for _ in range(2):
            record = consumer.poll(TIMEOUT)
            steps.append(deserializer(record.value(), SerializationContext(name(FEED), MessageField.VALUE)))
    assert [step["step"] for step in steps] == ["ASKED", "STARTED"]
    assert (
        steps[1].items() >= {"user": "ada", "nodeID": "n1", "resource": {"vcore": 500}, "tags": {"team": "é"}}.items()
    )
    assert (record.key(), dict(record.headers())["node"]) == (b"train", b"n1")
    assert f"{name(FEED)}-value" in schemas.get_subjects()


def test_connects_file_sink_reads_the_json_feed(kafka_url, spawn, tmp_path):
    settings, sink, keys = parse_url(kafka_url), tmp_path / "feed.txt", [f"job-{number}" for number in range(12)]
    spawn("scheduler", "--bus", kafka_url)
    spawn("feed", "--bus", kafka_url)
    with BlockingClient(kafka_url, timeout=TIMEOUT) as client:
        client.send(node(vcore=100))
        for key in keys:
            client.submit(key, user="ada")
            client.ask(key, key, {"vcore": 1}).allocated(TIMEOUT)
    files = {
        "worker.properties": {
            "bootstrap.servers": ",".join(settings.servers),
            "listeners": f"http://{HOST}:{free_ports(1)[0]}",
            "offset.storage.file.filename": "offsets",
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schemas.enable": "false",
            "consumer.isolation.level": "read_committed",
        },
        "sink.properties": {
            "name": secrets.token_hex(4),
            "connector.class": "FileStreamSink",
            "topics": settings.topic_name("default", FEED),
            "file": json.dumps(str(sink))[1:-1],
        },
    }
    for file, properties in files.items():
        (tmp_path / file).write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    jars = resolve(*CONNECT, "org.slf4j:slf4j-simple:1.7.36")
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    with java("connect", tmp_path, "Kafka Connect started", "-cp", f"{jars}/*", main, *files):
        wait_for(lambda: sink.exists() and sink.read_text().count("\n") == 2 * len(keys))
    # The sink prints the map that the converter made of each record.
    started = [line for line in sink.read_text().splitlines() if "step=STARTED" in line]
    assert len(started) == len(keys) and all("user=ada" in line and "resource={vcore=1}" in line for line in started)


def test_kafkas_own_tool_shows_the_lag_of_each_service_and_of_a_group(kafka_url, postgres_url, spawn):
    settings, group = parse_url(kafka_url), secrets.token_hex(4)
    name = partial(settings.topic_name, "default")
    jars = resolve(f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}")
    tool = [require("java", "Java 17"), "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*"]
    tool += ["org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", "--bootstrap-server", settings.servers[0]]
    tool += ["--describe", *(f"--group={one}" for one in (group, *map(name, ("scheduler", "projector", "feed"))))]

    def lags():
        rows = [line.split() for line in subprocess.run(tool, capture_output=True, text=True).stdout.splitlines()]
        return {(row[0], row[1], int(row[2])): row[5] for row in rows if len(row) > 5 and row[2].isdigit()}

    migrate(postgres_url)
    scheduler = spawn("scheduler", "--bus", kafka_url)
    spawn("projector", "--bus", kafka_url, "--db", postgres_url)
    spawn("feed", "--bus", kafka_url)
    read = {"scheduler": COMMAND_TOPICS, "projector": (JOURNAL, EVENTS), "feed": (JOURNAL,)}
    idle = {(name(service), name(topic), 0): "0" for service, topics in read.items() for topic in topics}
    idle |= {(group, name(FEED), index): "0" for index in range(settings.feed_partitions)}
    with ThreadPoolExecutor() as pool, BlockingClient(kafka_url, timeout=TIMEOUT) as client:
        pool.submit(client.on_preemption, print, group=group)
        client.submit("train")
        client.ask("train", "one", {"vcore": 1})
        wait_for(lambda: lags() == idle, 2 * TIMEOUT)
    assert scheduler.stop() == 0
    producer = Producer({"bootstrap.servers": settings.servers[0]})
    producer.produce(name(WORKLOAD), b"{}")
    assert producer.flush(TIMEOUT) == 0
    assert lags()[name("scheduler"), name(WORKLOAD), 0] == "1"
