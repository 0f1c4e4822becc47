"""Which text a tenant may read outside its own queues.

Numbers, amounts and enums are for everyone, and a record within a record is looked at by itself. Every other field is
listed here, by its name or as `Class.name`. One that is not listed is hidden from every tenant, and
`tests/audit/test_tenancy.py` says so.
"""

from collections.abc import Callable
from typing import Any, Final

PUBLIC: Final = frozenset(
    {
        # Queues and nodes
        "partition", "queue", "asked_queue", "by_queue", "from_queue", "subject", "node_id", "first_node_id",
        "first_node_address", "attributes", "taints", "nodes_ruled_out", "reserved_for", "node_ids",
        # The names of work, and what it needs
        "application_id", "allocation_key", "gang_key", "task_group", "after", "required_node", "node_selector",
        "same_attribute", "tolerations", "preemptor_gang_key", "awaited", "ahead",
        # By resource type
        "resource", "hours_lost", "devices", "device_use",
        # Evenhand's own words
        "code", "next", "topic", "leader", "problems", "state", "notes", "could_preempt_with", "Quarantine.reason",
        "EventRecord.reference_id",
        # The questions that give these leave out what the tenant may not see.
        "UsageRow.group", "WaitRow.group", "NameRow.name",
    }
)  # fmt: skip

PRIVATE: Final = frozenset(
    {
        "user", "users", "groups", "actor", "producer", "preemptor_user", "Limit.name", "EventRecord.object_id",
        "tags", "properties", "command_id",
        "message", "reason", "text", "no_preemption_text", "change", "warnings", "config", "log",
        "Setting.name", "Setting.before", "Setting.after",
    }
)  # fmt: skip
"""Shown if the record belongs to one of the tenant's queues."""

OWNERS: Final[dict[str, Callable[[Any], str | None]]] = {
    "Life": lambda life: life.ask.queue,
    "AppDetail": lambda detail: detail.application.queue,
    "QueueDetail": lambda detail: detail.queue.queue,
    "PreemptionRow.preemptor_user": lambda row: row.claimant.queue,
}
"""The queue that a record or a field belongs to, where that is not the record's `queue`."""

PARTS: Final = frozenset(
    {
        "Page", "Step", "Waiting", "Outlook", "Limit", "Acl", "Sample",
        "Reply", "NodeState", "QueryResult", "ApplicationState", "AskState",
        "SubmitApplication", "Ask", "AskGang", "GangMember",
    }
)  # fmt: skip
"""These belong to whatever holds them or was asked about. Any other record without a queue is no tenant's."""

PUBLIC_PARAMETERS: Final = frozenset(
    {"at", "since", "until", "cursor", "queue", "from_queue", "app", "key", "gang", "node",
     "Nodes.name", "Names.text", "by", "month", "zone"}
)  # fmt: skip
"""A question with any other text is answered only for the tenant's queues, or it could test a guess."""

PUBLIC_DIMENSIONS: Final = frozenset({"queue", "app", "node", "size", "rule", "day", "week", "month"})
"""The same, for what a report is grouped by."""
