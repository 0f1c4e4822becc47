"""A partition, its queues and its nodes in YuniKorn's shapes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Final, TypeAlias

from evenhand.engine import State
from evenhand.engine.handlers.placement import RECOVERY
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.model.quantities import SECOND
from evenhand.model.settings import RuleStep

Json: TypeAlias = dict[str, Any]
Amounts: TypeAlias = Mapping[str, int]

CLUSTER: Final = "evenhand"


def total(asks: Iterable[Ask]) -> Amounts:
    amounts = Counter[str]()
    for ask in asks:
        amounts.update(ask.size.resource.stored)
    return dict(amounts)


def partition(state: State, name: str) -> Json:
    capacity = _amounts(state, state.capacity)
    used = _amounts(state, state.queues["root"].used)
    states = Counter(app.state.title() for app in state.apps.values())
    weights = state.settings.weights or {"vcore": 1, "memory": 1}
    return {
        "clusterId": CLUSTER,
        "name": name,
        "state": "Active",
        "capacity": {"capacity": capacity, "usedCapacity": used, "utilization": _percent(used, capacity)},
        "nodeSortingPolicy": {
            "type": "binpacking" if state.settings.binpacking or state.settings.packing else "fair",
            "resourceWeights": weights,
        },
        "applications": {**states, "total": len(state.apps)},
        "totalContainers": len(state.asks) - state.waiting_count,
        "totalNodes": len(state.nodes),
        "preemptionEnabled": state.settings.preemption,
        "quotaPreemptionEnabled": state.settings.quota_preemption,
    }


def placement_rules(state: State) -> list[Json]:
    def rule(step: RuleStep, *parents: RuleStep) -> Json:
        value = {"fixed": {"queue": step.value}, "tag": {"tagName": step.value}}.get(step.name, {})
        shown: Json = {"name": step.name, "parameters": {"create": str(step.create).lower(), **value}}
        if (who := step.filter).users or who.groups or who.deny:
            shown["filter"] = {"type": "deny" if who.deny else "allow", "userList": who.users, "groupList": who.groups}
        return shown | ({"parentRule": rule(*parents)} if parents else {})

    rules = [rule(*each.steps) for each in state.settings.rules] or [rule(RuleStep("provided"))]
    return [*rules, {"name": "recovery", "parameters": {"queue": RECOVERY}}]


def queue(state: State, name: str, own: Queue, subtree: bool) -> Json:
    settings, policy, used = own.settings, own.policy, _amounts(state, own.used)
    most = settings.max.stored if own.parent else _amounts(state, state.capacity)
    apps = [app for below in own.subtree() for app in below.apps.values()]
    template = settings.template and {
        "maxApplications": settings.template.max_applications,
        "maxResource": settings.template.max.stored,
        "guaranteedResource": settings.template.guaranteed.stored,
        "properties": settings.template.properties.written,
    }
    shown: Json = {
        "queuename": own.path,
        "partition": name,
        "parent": own.parent.path if own.parent else "",
        "status": "Draining" if own.draining else "Active",
        "maxResource": most,
        "guaranteedResource": settings.guaranteed.stored,
        "allocatedResource": used,
        "pendingResource": _amounts(state, own.pending),
        "preemptingResource": _amounts(state, own.leaving),
        "absUsedCapacity": _percent(used, most),
        "isLeaf": settings.leaf,
        "isManaged": not own.dynamic,
        "properties": settings.properties.written,
        "template": template,
        "childNames": list(own.children),
        "maxRunningApps": settings.max_applications,
        "runningApps": sum(app.state == "RUNNING" for app in apps),
        "allocatingAcceptedApps": [app.id for app in apps if app.state == "ACCEPTED" and app.started],
        "sortingPolicy": "fair" if policy.fair or not settings.leaf else "fifo",
        "prioritySorting": policy.by_priority,
        "preemptionEnabled": policy.preemption != "disabled",
        "isPreemptionFence": policy.preemption == "fence",
        "preemptionDelay": f"{policy.delay / SECOND:.9f}".rstrip("0").rstrip(".") + "s",
        "isPriorityFence": policy.priority_fence,
        "priorityOffset": policy.priority_offset,
    }
    if own.quota_due is not None:
        shown["quotaPreemptionStartTime"] = own.quota_due
    if subtree:
        shown["children"] = [queue(state, name, child, subtree) for child in own.children.values()]
    return shown


def node(state: State, name: str, own: Node) -> Json:
    capacity, occupied, used = own.capacity.resource.stored, own.occupied.resource.stored, _amounts(state, own.used)
    return {
        "nodeID": own.id,
        "hostName": own.attributes.get("si.io/hostname", ""),
        "rackName": own.attributes.get("si.io/rackname", ""),
        "attributes": own.attributes,
        "capacity": capacity,
        "allocated": used,
        "occupied": occupied,
        "available": {kind: most - used.get(kind, 0) - occupied.get(kind, 0) for kind, most in capacity.items()},
        "utilized": _percent(used, capacity),
        "allocations": [allocation(name, ask) for ask in own.allocations.values()],
        "schedulable": own.open,
        "isReserved": bool(own.holders),
        "reservations": [ask.key for ask in own.holders],
    }


def node_utilizations(state: State, name: str) -> Json:
    tenths: defaultdict[str, list[list[str]]] = defaultdict(lambda: [[] for _ in range(10)])
    for own in state.nodes.values():
        used = _amounts(state, own.used)
        for kind, most in own.capacity.resource.items_stored:
            tenths[kind][min(9, max(0, 10 * used.get(kind, 0) - 1) // most)].append(own.id)
    utilizations = [
        {
            "type": kind,
            "utilization": [
                {"bucketName": f"{10 * tenth}-{10 * tenth + 10}%", "numOfNodes": len(names), "nodeNames": names}
                for tenth, names in enumerate(tenths[kind])
            ],
        }
        for kind in sorted(tenths)
    ]
    return {"clusterId": CLUSTER, "partition": name, "utilizations": utilizations}


def request(name: str, ask: Ask) -> Json:
    """What an ask and an allocation both have."""
    return {
        "allocationKey": ask.key,
        "allocationTags": ask.spec.tags,
        "requestTime": ask.spec.created,
        "resource": ask.size.resource.stored,
        "priority": str(ask.spec.priority),
        "applicationId": ask.app.id,
        "partition": name,
        "placeholder": ask.spec.placeholder,
        "taskGroupName": ask.spec.task_group or ask.spec.gang_key or "",
        "originator": ask.spec.originator,
    }


def allocation(name: str, ask: Ask) -> Json:
    return request(name, ask) | {
        "allocationID": str(ask.spec.allocation_id),
        "allocationTime": ask.allocated_at,
        "allocationDelay": ask.allocated_at - ask.spec.created,
        "nodeId": ask.node and ask.node.id,
        "preempted": bool(ask.ending and ask.ending.preemption),
    }


def _amounts(state: State, packed: int) -> Amounts:
    return state.lanes.resource(packed).stored


def _percent(used: Amounts, whole: Amounts) -> Amounts:
    return {kind: 100 * used.get(kind, 0) // most for kind, most in whole.items() if most}
