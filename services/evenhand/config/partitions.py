"""Reads the top of a queues.yaml: its partitions and their own settings."""

from typing import Final

from evenhand.config.document import Node
from evenhand.config.queues import Tree
from evenhand.config.reader import Reader
from evenhand.config.remarks import quoted
from evenhand.config.rules import read_rule
from evenhand.model.limits import NAME_LENGTH_MAX
from evenhand.model.settings import PartitionConfig, PartitionSettings

_KEYS: Final = ("name", "queues", "placementrules", "limits", "preemption", "nodesortpolicy", "usergroupresolver")


def read_partitions(reader: Reader, document: Node) -> tuple[PartitionConfig, ...]:
    top = reader.fields(document, "a queues.yaml", ("partitions", "checksum"))
    reader.text(top.get("checksum"), "checksum")
    entries = reader.items(top.get("partitions"), "partitions")
    if not entries:
        raise reader.mistake(document, "the file has no partitions")
    partitions: dict[str, PartitionConfig] = {}
    for entry in entries:
        fields = reader.fields(entry, "a partition", _KEYS)
        name = reader.text(fields.get("name"), "name", NAME_LENGTH_MAX).lower() or "default"
        if name in partitions:
            raise reader.mistake(entry, f"two partitions are named {quoted(name)} (case is ignored)")
        own = reader.at(f"partition {quoted(name)}")
        if "queues" not in fields:
            raise own.mistake(entry, "the key 'queues' is missing")
        suffix = f" of {own.place}" if len(entries) > 1 else ""
        tree = Tree(own, fields["queues"], fields.get("limits"), suffix)
        partitions[name] = PartitionConfig(name, _settings(own, fields, tree, suffix), tree.queues)
    return tuple(partitions.values())


def _settings(reader: Reader, fields: dict[str, Node], tree: Tree, suffix: str) -> PartitionSettings:
    reader.text(reader.fields(fields.get("usergroupresolver"), "usergroupresolver", ("type",)).get("type"), "type")
    preemption = reader.fields(fields.get("preemption"), "preemption", ("enabled", "quotapreemptionenabled"))
    order = reader.fields(fields.get("nodesortpolicy"), "nodesortpolicy", ("type", "resourceweights"))
    policy = reader.text(order.get("type"), "type")
    if policy not in ("", "fair", "binpacking"):
        raise reader.unknown(reader.scalar(order["type"], "type"), "node sort policy", ("fair", "binpacking"))
    return PartitionSettings(
        rules=tuple(
            read_rule(reader.at(f"placement rule {number}{suffix}"), node, tree)
            for number, node in enumerate(reader.items(fields.get("placementrules"), "placementrules"), 1)
        ),
        preemption=reader.flag(preemption.get("enabled"), "enabled", default=True),
        quota_preemption=reader.flag(preemption.get("quotapreemptionenabled"), "quotapreemptionenabled"),
        binpacking=policy == "binpacking",
        weights={
            reader.resource_type(key): reader.weight(value, f"the weight of {key.text}")
            for key, value in reader.entries(order.get("resourceweights"), "resourceweights")
        },
        own_rules=tree.own_rules,
        packing=tree.own_rules and not order,
    )
