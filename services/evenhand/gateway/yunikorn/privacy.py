"""What a tenant may see of YuniKorn's shapes. As in `audit.tenancy.fields`, text that is not listed is hidden."""

from collections.abc import Mapping
from typing import Any, Final

from evenhand.audit.tenancy.redaction import Tenant, hidden
from evenhand.engine.state.entities import App

_PUBLIC: Final = frozenset(
    {
        "clusterId", "clusterName", "partition", "name", "state", "status", "type", "nodeSortingPolicy", "parameters",
        "queuename", "queueName", "queuePath", "parent", "childNames", "sortingPolicy", "preemptionDelay",
        "nodeID", "nodeId", "requiredNodeId", "nodeNames", "hostName", "rackName", "attributes", "bucketName",
        "applicationID", "applicationId", "applicationState", "runningApplications", "allocatingAcceptedApps",
        "applications", "allocationKey", "allocationID", "taskGroupName", "priority", "reservations",
        # By resource type
        "resource", "capacity", "allocated", "occupied", "available", "utilized", "absUsedCapacity", "resourceUsage",
        "usedResource", "pendingResource", "allocatedResource", "preemptingResource", "guaranteedResource",
        "maxResource", "maxResources",
    }
)  # fmt: skip
_PRIVATE: Final = frozenset(
    {
        "user", "userName", "groups", "groupName", "userList", "groupList", "allocationTags", "properties",
        "rejectedMessage",
    }
)  # fmt: skip
# These hold further shapes.
_NESTED: Final = frozenset(
    {
        "children", "template", "queues", "requests", "allocations", "stateLog", "filter", "parentRule", "utilizations",
        "utilization",
    }
)  # fmt: skip


def redacted(tenant: Tenant, shape: Any, apps: Mapping[str, App], own: bool = False) -> Any:
    """A shape, or a list of them. One that names no queue or live application belongs to whatever holds it."""
    if isinstance(shape, list):
        return [redacted(tenant, item, apps, own) for item in shape]
    if shape is None:
        return None
    if queue := shape.get("queuename", shape.get("queueName")):
        # A rejected application names only the queue that it wanted.
        own = tenant.sees(None if shape.get("applicationState") == "Rejected" else queue)
    elif app := apps.get(shape.get("applicationId")):
        own = tenant.sees(app.queue.path)

    def shown(key: str, value: object) -> object:
        if isinstance(value, int | float) or key in _PUBLIC or (own and key in _PRIVATE):
            return value
        return redacted(tenant, value, apps, own) if key in _NESTED else hidden(value)

    return {key: shown(key, value) for key, value in shape.items()}
