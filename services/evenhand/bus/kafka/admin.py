"""Creating a partition's topics, and checking that their settings keep what Evenhand promises to keep."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest

from evenhand.bus import plan
from evenhand.bus.errors import BusError, Denied
from evenhand.bus.kafka.cluster import LATEST, Cluster
from evenhand.bus.kafka.failures import Incomplete, check, missing
from evenhand.model.topics import FEED, JOURNAL

_TOPIC_RESOURCE = 2
_REFUSED_SETTING = (
    errors.InvalidConfigurationError.errno,
    errors.PolicyViolationError.errno,
    errors.InvalidRequestError.errno,
)
_HIDDEN_SETTINGS = (errors.TopicAuthorizationFailedError.errno, errors.ClusterAuthorizationFailedError.errno)
_ESSENTIAL = ("cleanup.policy", "retention.ms", "retention.bytes")


async def prepare(cluster: Cluster, partition: str, topics: Collection[str], create: bool) -> list[str]:
    names = {topic: cluster.settings.topic_name(partition, topic) for topic in topics}
    found = await _describe(cluster, names)
    left_out: set[str] = set()
    if absent := {topic: name for topic, name in names.items() if topic not in found}:
        if JOURNAL in absent:
            await _refuse_deleted_journal(cluster, names, found)
        if not create:
            raise missing(", ".join(absent.values()), cluster.settings)
        try:
            left_out = await _create(cluster, absent)
        except Denied:
            advice = "Ask for what `evenhand topics plan` lists, and use --no-create-topics."
            raise Denied(f"This user may not create topic {next(iter(absent.values()))}. {advice}") from None
        await cluster.offsets(names.values(), LATEST)
    problems = await cluster.retry("check the topics", partial(_problems, cluster, names))
    if fatal := [text for stops, text in problems if stops]:
        raise BusError(" ".join(fatal))
    if left_out:
        cause = f"{cluster.settings} refused the topic settings {', '.join(sorted(left_out))}"
        problems.append((False, f"{cause}, so its own values hold."))
    return [text for _, text in problems]


async def _describe(cluster: Cluster, names: Mapping[str, str]) -> set[str]:
    found = await cluster.retry("list the topics", partial(cluster.describe, names.values()))
    return {topic for topic, name in names.items() if name in found}


async def _refuse_deleted_journal(cluster: Cluster, names: Mapping[str, str], found: set[str]) -> None:
    """An empty journal would start the cluster afresh, under work that is still running."""
    ends = await cluster.offsets([names[topic] for topic in plan.COMMITTED_TOPICS if topic in found], LATEST)
    if any(ends.values()) and JOURNAL not in await _describe(cluster, names):  # Another may have just created it.
        raise BusError(
            f"Topic {names[JOURNAL]} was deleted, but the partition's other topics hold its decisions. "
            "Restore it, or delete the other topics and the history to start afresh."
        )


async def _create(cluster: Cluster, names: Mapping[str, str]) -> set[str]:
    """Returns the settings that the cluster refused. The check that follows finds out whether that does harm."""
    replicas = cluster.settings.replicas or min(3, cluster.broker_count)
    wanted = {name: plan.topic_settings(topic, replicas) for topic, name in names.items()}
    counts = {name: plan.partition_count(cluster.settings, topic) for topic, name in names.items()}
    left_out: set[str] = set()

    async def request() -> None:
        """Each topic leaves `wanted` once it is created, or loses the settings that were refused."""
        topics: list[Any] = [(name, counts[name], replicas, [], list(own.items())) for name, own in wanted.items()]
        timeout_ms = int(1000 * cluster.settings.timeout / 2)
        response = await cluster.send_controller(CreateTopicsRequest(topics, timeout_ms, False))
        if len(response.topic_errors) < len(topics):
            raise Incomplete(cluster.settings, "all of the new topics")
        for name, code, message in response.topic_errors:
            if code in _REFUSED_SETTING and (refused := _blamed(wanted[name], message or "")):
                wanted[name] = {key: value for key, value in wanted[name].items() if key not in refused}
                left_out.update(refused)
                continue
            if code != errors.TopicAlreadyExistsError.errno:
                check(code, message)
            del wanted[name]

    async def await_topics() -> None:
        if len(await cluster.describe(names.values())) < len(names):
            raise errors.LeaderNotAvailableError("the new topics have not appeared")

    while wanted:
        await cluster.retry("create topics", request)
    await cluster.retry("create topics", await_topics)
    return left_out


def _blamed(settings: Collection[str], refusal: str) -> set[str]:
    """Managed clusters word a refusal as they like. One that names no setting costs all but the essential ones."""
    named, optional = {key for key in settings if key in refusal}, set(settings).difference(_ESSENTIAL)
    return named & optional or named or optional


async def _problems(cluster: Cluster, names: Mapping[str, str]) -> list[tuple[bool, str]]:
    layouts = await cluster.describe(names.values())
    request = DescribeConfigsRequest([(_TOPIC_RESOURCE, name, None) for name in names.values()], False)
    settings, denied = {}, []
    for code, message, _, name, entries in (await cluster.send_any(request)).resources:
        if code in _HIDDEN_SETTINGS:
            denied.append(name)
        else:
            check(code, message)
        if name not in layouts:
            raise errors.UnknownTopicOrPartitionError(name)
        settings[name] = {key: value for key, value, *_ in entries if value is not None}
    if lacking := set(names.values()) - settings.keys():
        raise Incomplete(cluster.settings, f"the settings of topic {min(lacking)}")
    problems = [
        (stops, f"Topic {name} has {fault}.")
        for topic, name in names.items()
        for stops, fault in _faults(topic, layouts[name], settings[name], cluster.broker_count)
    ]
    if denied:
        advice = "Compare them with `evenhand topics plan`."
        problems.append((False, f"This user may not see the settings of {', '.join(sorted(denied))}. {advice}"))
    return problems


def _faults(topic: str, partitions: list[Any], settings: Mapping[str, str], brokers: int) -> Iterator[tuple[bool, str]]:
    replicas = len(partitions[0][3])
    if len(partitions) != 1 and topic != FEED:
        yield True, f"{len(partitions)} partitions, but needs exactly one to keep its order"
    if topic in plan.KEPT_FOR_EVER and replicas < min(3, brokers):
        yield False, f"a replication factor of {replicas}; {min(3, brokers)} would better survive a lost broker"
    yield from plan.faults(topic, settings, replicas)
