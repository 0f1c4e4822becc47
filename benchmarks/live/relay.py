"""The bare relay: aiokafka and fastavro move a scheduler's commands and messages in transactions, with no engine.

It keeps no journal, and uses the adapter's batch size, compression and retry delays.
"""

import argparse
import asyncio
import io
import time
from collections import Counter, defaultdict
from typing import Any

import fastavro
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.producer import sender

from evenhand.bus import KafkaSettings, parse_url
from evenhand.model.topics import COMMAND_TOPICS, DECISIONS, EVENTS, REPLIES
from evenhand.wire.schemas import HEADER_BYTES, record_of, released

Fields = dict[str, Any]

COMMANDS = {s.header: (s.name, fastavro.parse_schema(record_of(s.fields))) for s in released("commands")}
MESSAGES = {s.name: (s.header, fastavro.parse_schema(record_of(s.fields))) for s in released("messages")}
TOPICS = {"Allocation": DECISIONS, "EventRecord": EVENTS, "Reply": REPLIES}


def event(kind: str, detail: str, subject: str, reference: str, resource: Fields) -> tuple[str, Fields]:
    change = {"type": kind, "eventChangeType": "ADD", "eventChangeDetail": detail, "message": ""}
    return "EventRecord", change | {"objectID": subject, "referenceID": reference, "resource": resource}


def messages_for(kind: str, command: Fields) -> list[tuple[str, Fields]]:
    made = []
    if kind == "Ask":
        app, key, size = command["applicationID"], command["allocationKey"], command["resource"]
        made += [
            event("APP", "APP_REQUEST", app, key, size),
            event("APP", "APP_ALLOC", app, key, size),
            event("NODE", "NODE_ALLOC", "node-000000", key, size),
            ("Allocation", command | {"allocationID": 1, "user": "a", "queue": "root.a", "nodeID": "node-000000"}),
        ]
    elif kind == "RegisterNode":
        made.append(event("NODE", "DETAILS_NONE", command["nodeID"], "", command["capacity"]))
    if command["commandID"]:
        made.append(("Reply", {"commandID": command["commandID"], "accepted": True, "reason": ""}))
    return made


def translate(values: list[bytes], sequences: Counter[str]) -> dict[str, list[bytes]]:
    output, now = defaultdict(list), time.time_ns()
    for value in values:
        kind, schema = COMMANDS[value[:HEADER_BYTES]]
        command: Any = fastavro.schemaless_reader(io.BytesIO(value[HEADER_BYTES:]), schema)
        for name, fields in messages_for(kind, command):
            sequences[name] += 1
            fields.update(partition="default", sequence=sequences[name], timestampNano=now)
            header, schema = MESSAGES[name]
            fastavro.schemaless_writer(body := io.BytesIO(), schema, fields)
            output[TOPICS[name]].append(header + body.getvalue())
    return output


async def publish(producer: AIOKafkaProducer, topic: str, values: list[bytes]) -> None:
    sent, batch = [], producer.create_batch()
    for value in values:
        if batch.append(key=None, value=value, timestamp=None) is None:
            sent.append(await producer.send_batch(batch, topic, partition=0))
            batch = producer.create_batch()
            batch.append(key=None, value=value, timestamp=None)
    await asyncio.gather(*sent, await producer.send_batch(batch, topic, partition=0))


async def relay(settings: KafkaSettings) -> None:
    sender.BACKOFF_OVERRIDE = 0.002
    servers, sequences = list(settings.servers), Counter[str]()
    consumer = AIOKafkaConsumer(
        bootstrap_servers=servers, isolation_level="read_committed", auto_offset_reset="earliest"
    )
    producer = AIOKafkaProducer(
        bootstrap_servers=servers,
        transactional_id=settings.writer_id("default"),
        max_batch_size=900_000,
        compression_type="zstd",
        retry_backoff_ms=50,
    )
    async with consumer, producer:
        consumer.assign([TopicPartition(settings.topic_name("default", topic), 0) for topic in COMMAND_TOPICS])
        print("leading as a relay", flush=True)
        while True:
            found = await consumer.getmany(timeout_ms=1_000, max_records=5_000)
            if output := translate([record.value for some in found.values() for record in some], sequences):
                await producer.begin_transaction()
                await asyncio.gather(*(publish(producer, settings.topic_name("default", t), output[t]) for t in output))
                await producer.commit_transaction()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--bus", required=True, type=parse_url)
    asyncio.run(relay(parser.parse_args().bus))
