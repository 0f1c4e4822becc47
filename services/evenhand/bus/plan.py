"""What Evenhand needs of a Kafka cluster: topics with their settings, and the ACLs of each role."""

from collections.abc import Iterator, Mapping
from typing import Final, Literal

import msgspec

from evenhand.bus.settings import KafkaSettings
from evenhand.model import limits
from evenhand.model.topics import (
    ALL_TOPICS,
    CHECKPOINTS,
    COMMAND_TOPICS,
    DECISIONS,
    EVENTS,
    FEED,
    FEED_POSITION,
    FEED_TOPICS,
    JOURNAL,
    NODES,
    REPLIES,
    SNAPSHOTS,
    WORKLOAD,
)

KEPT_FOR_EVER: Final = (JOURNAL, EVENTS, CHECKPOINTS, FEED_POSITION)
COMMITTED_TOPICS: Final = (JOURNAL, DECISIONS, EVENTS, REPLIES)
_BATCH_BYTES_MIN: Final = limits.RECORD_BYTES_MAX + 1000

_ANSWERS = (DECISIONS, REPLIES)
_PUBLISHED = (*COMMITTED_TOPICS, SNAPSHOTS, CHECKPOINTS, *FEED_TOPICS)
_TOPIC_ACCESS: Final[Mapping[str, Mapping[str, tuple[str, ...]]]] = {
    "scheduler": {
        "Read": (*COMMAND_TOPICS, JOURNAL, SNAPSHOTS, CHECKPOINTS),
        "Write": (*COMMITTED_TOPICS, SNAPSHOTS),
        "Delete": (SNAPSHOTS,),
        "DescribeConfigs": ALL_TOPICS,
    },
    "projector": {"Read": (JOURNAL, EVENTS, CHECKPOINTS)},
    "backup": {"Read": (JOURNAL, EVENTS, CHECKPOINTS)},
    "prune": {
        "Read": (JOURNAL, EVENTS, CHECKPOINTS, FEED_POSITION),
        "Write": (CHECKPOINTS,),
        "Delete": (JOURNAL, EVENTS, CHECKPOINTS),
        "DescribeConfigs": (CHECKPOINTS,),
    },
    "feed": {
        "Read": (JOURNAL, SNAPSHOTS, CHECKPOINTS, *FEED_TOPICS),
        "Write": FEED_TOPICS,
        "Delete": (FEED_POSITION,),
        "DescribeConfigs": FEED_TOPICS,
    },
    "gateway": {"Read": _PUBLISHED, "Write": COMMAND_TOPICS, "DescribeConfigs": ALL_TOPICS},
    "operator": {"Read": _PUBLISHED, "Write": COMMAND_TOPICS, "DescribeConfigs": ALL_TOPICS},
    "producer": {"Read": (*_ANSWERS, FEED), "Write": (WORKLOAD,)},
    "node": {"Read": (*_ANSWERS, FEED), "Write": (NODES,)},
    "reader": {"Read": (DECISIONS, EVENTS, FEED)},
}
ROLES: Final = tuple(_TOPIC_ACCESS)


class Acl(msgspec.Struct, frozen=True):
    role: str
    operation: str
    resource: Literal["topic", "group", "transactional-id"]
    name: str


def acls(settings: KafkaSettings, partition: str) -> Iterator[Acl]:
    for role, access in _TOPIC_ACCESS.items():
        for operation, topics in access.items():
            for topic in topics:
                yield Acl(role, operation, "topic", settings.topic_name(partition, topic))
    for service in ("scheduler", "feed"):
        yield Acl(service, "Read", "group", settings.leader_group(service))
        yield Acl(service, "Write", "transactional-id", settings.writer_id(partition, service))
    for service in ("scheduler", "projector", "feed"):
        yield Acl(service, "Read", "group", settings.lag_group(partition, service))


def feed_subject(topic_name: str) -> str:
    """As Confluent's default strategy names it."""
    return f"{topic_name}-value"


def partition_count(settings: KafkaSettings, topic: str) -> int:
    return settings.feed_partitions if topic == FEED else 1


def topic_settings(topic: str, replicas: int) -> dict[str, str]:
    settings = {
        "cleanup.policy": "delete",
        "max.message.bytes": "1048588",
        "message.timestamp.type": "LogAppendTime",  # Or a sender's wrong clock could expire records at once.
        "min.insync.replicas": "2" if replicas >= 3 else "1",
        "unclean.leader.election.enable": "false",
    }
    if topic in (*KEPT_FOR_EVER, SNAPSHOTS):
        settings |= {"retention.ms": "-1", "retention.bytes": "-1"}
    if topic in COMMAND_TOPICS:
        settings["compression.type"] = "uncompressed"  # The broker then limits the size that a reader unpacks.
    if topic in (SNAPSHOTS, CHECKPOINTS, FEED_POSITION):
        # Trimmed records leave the disk a whole segment at a time.
        settings |= {"compression.type": "zstd", "segment.bytes": str(64 << 20)}
    return settings


def faults(topic: str, actual: Mapping[str, str], replicas: int) -> Iterator[tuple[bool, str]]:
    """For each setting that does harm: whether it must stop the scheduler, and what is wrong."""
    wanted, kept = topic_settings(topic, replicas), topic in KEPT_FOR_EVER
    harms = {
        "cleanup.policy": (True, "loses or refuses records"),
        "compression.type": (False, "lets a small record unpack to any size") if topic in COMMAND_TOPICS else None,
        "retention.ms": (True, "deletes records that are needed for ever") if kept else None,
        "retention.bytes": (True, "deletes records that are needed for ever") if kept else None,
        "unclean.leader.election.enable": (kept, "can take back committed records") if replicas > 1 else None,
    }
    if int(actual.get("max.message.bytes", _BATCH_BYTES_MIN)) < _BATCH_BYTES_MIN:
        harms["max.message.bytes"] = (topic in (*COMMITTED_TOPICS, CHECKPOINTS, FEED), "refuses the largest records")
    if actual.get("min.insync.replicas") == "1":
        harms["min.insync.replicas"] = (False, "can lose committed records with one broker")
    for name, harm in harms.items():
        if harm and actual.get(name, wanted[name]) != wanted[name]:
            yield harm[0], f"{name}={actual[name]}, which {harm[1]}; set it to {wanted[name]}"
