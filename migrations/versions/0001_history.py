"""The tables and views of history, and the gateway's tokens."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

BIGINT = sa.BigInteger()
BOOLEAN = sa.Boolean()
JSON = sa.Text().with_variant(JSONB(), "postgresql")
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_ASK = """a.partition, a.allocation_id, a.allocation_key, a.application_id, a.application_number, a.queue, a.user_name,
       a.placeholder"""
_RESIZED = "asks a JOIN ask_sizes s ON s.partition = a.partition AND s.allocation_id = a.allocation_id"

_ALLOCATIONS = f"""
CREATE VIEW allocations AS
SELECT {_ASK}, a.resource, a.allocated_ns AS from_ns, a.to_ns, a.node_id, a.tags, a.termination_type
FROM asks a
WHERE NOT a.resized AND a.allocated_ns IS NOT NULL
UNION ALL
SELECT {_ASK}, s.resource, CASE WHEN s.from_ns > a.allocated_ns THEN s.from_ns ELSE a.allocated_ns END, s.to_ns,
       a.node_id, a.tags, a.termination_type
FROM {_RESIZED}
WHERE a.allocated_ns IS NOT NULL AND (s.to_ns IS NULL OR s.to_ns > a.allocated_ns)
"""
_WAITS = f"""
CREATE VIEW waits AS
SELECT {_ASK}, a.resource, a.from_ns, COALESCE(a.allocated_ns, a.to_ns) AS to_ns, a.group_id
FROM asks a
WHERE NOT a.resized
UNION ALL
SELECT {_ASK}, s.resource, s.from_ns,
       CASE WHEN a.allocated_ns IS NULL OR s.to_ns < a.allocated_ns THEN s.to_ns ELSE a.allocated_ns END, s.group_id
FROM {_RESIZED}
WHERE a.allocated_ns IS NULL OR s.ordinal < a.allocated_ordinal
"""


def upgrade() -> None:
    _create_tables()
    op.execute(_ALLOCATIONS)
    op.execute(_WAITS)


def _sparse_index(name: str, table: str, columns: list[str]) -> None:
    where = sa.column(columns[0]).is_not(None)
    op.create_index(name, table, columns, postgresql_where=where, sqlite_where=where)


def _create_tables() -> None:
    op.create_table(
        "positions",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("rebuilds", BIGINT, nullable=False),
        sa.Column("log_id", TEXT, nullable=False),
        sa.Column("entry", BIGINT, nullable=False),
        sa.Column("journal_offset", BIGINT, nullable=False),
        sa.Column("events_offset", BIGINT, nullable=False),
        sa.Column("event_sequence", BIGINT, nullable=False),
        sa.Column("ordinal", BIGINT, nullable=False),
        sa.Column("first_ns", BIGINT),
        sa.Column("time_ns", BIGINT, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("sequence", BIGINT, primary_key=True),
        sa.Column("time_ns", BIGINT, nullable=False),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("object_id", TEXT, nullable=False),
        sa.Column("reference_id", TEXT, nullable=False),
        sa.Column("change_type", TEXT, nullable=False),
        sa.Column("change_detail", TEXT, nullable=False),
        sa.Column("message", TEXT, nullable=False),
        sa.Column("resource", JSON, nullable=False),
        sa.Column("queue", TEXT),
        sa.Column("application_id", TEXT),
        sa.Column("user_name", TEXT),
        sa.Column("node_id", TEXT),
        sa.Column("allocation_key", TEXT),
        sa.Column("allocation_id", BIGINT),
    )
    _sparse_index("events_by_application", "events", ["application_id", "partition", "sequence"])
    op.create_index("events_by_detail", "events", ["change_detail", "partition", "sequence"])
    _sparse_index("events_by_key", "events", ["allocation_key", "partition", "sequence"])
    _sparse_index("events_by_node", "events", ["node_id", "partition", "sequence"])
    _sparse_index("events_by_queue", "events", ["queue", "partition", "sequence"])
    op.create_index("events_by_time", "events", ["time_ns", "partition", "sequence"])
    _sparse_index("events_by_user", "events", ["user_name", "partition", "sequence"])
    op.create_table(
        "configurations",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("settings", JSON, nullable=False),
        sa.Column("actor", TEXT),
    )
    op.create_table(
        "queues",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("path", TEXT, nullable=False),
        sa.Column("parent", TEXT),
        sa.Column("leaf", BOOLEAN, nullable=False),
        sa.Column("dynamic", BOOLEAN, nullable=False),
        sa.Column("left_out", BOOLEAN, nullable=False),
        sa.Column("guaranteed", JSON, nullable=False),
        sa.Column("maximum", JSON, nullable=False),
        sa.Column("settings", JSON, nullable=False),
    )
    op.create_index("queues_by_end", "queues", ["to_ns", "partition"])
    op.create_index("queues_by_path", "queues", ["path", "partition", "from_ns"])
    op.create_table(
        "queue_usage",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("path", TEXT, nullable=False),
        sa.Column("allocated", JSON, nullable=False),
        sa.Column("pending", JSON, nullable=False),
        sa.Column("preempting", JSON, nullable=False),
        sa.Column("placeholder", JSON, nullable=False),
        sa.Column("allocations", BIGINT, nullable=False),
        sa.Column("waiting_asks", BIGINT, nullable=False),
        sa.Column("applications", BIGINT, nullable=False),
    )
    op.create_index("queue_usage_by_end", "queue_usage", ["to_ns", "partition"])
    op.create_index("queue_usage_by_path", "queue_usage", ["path", "partition", "from_ns"])
    op.create_table(
        "capacities",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("capacity", JSON, nullable=False),
        sa.Column("nodes", BIGINT, nullable=False),
    )
    op.create_index("capacities_by_end", "capacities", ["to_ns", "partition"])
    op.create_table(
        "nodes",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("node_id", TEXT, nullable=False),
        sa.Column("registered_ns", BIGINT, nullable=False),
        sa.Column("capacity", JSON, nullable=False),
        sa.Column("occupied", JSON, nullable=False),
        sa.Column("attributes", JSON, nullable=False),
        sa.Column("schedulable", BOOLEAN, nullable=False),
        sa.Column("lapsed", BOOLEAN, nullable=False),
        sa.Column("lease_ns", BIGINT),
        sa.Column("actor", TEXT),
        sa.Column("end_ordinal", BIGINT),
        sa.Column("end_cause", TEXT),
        sa.Column("end_message", TEXT),
        sa.Column("end_actor", TEXT),
    )
    op.create_index("nodes_by_end", "nodes", ["to_ns", "partition"])
    op.create_index("nodes_by_id", "nodes", ["node_id", "partition", "from_ns"])
    op.create_table(
        "applications",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("application_number", BIGINT, primary_key=True),
        sa.Column("ordinal", BIGINT, nullable=False),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("application_id", TEXT, nullable=False),
        sa.Column("queue", TEXT),
        sa.Column("requested_queue", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=False),
        sa.Column("user_groups", JSON, nullable=False),
        sa.Column("tags", JSON, nullable=False),
        sa.Column("actor", TEXT),
        sa.Column("state", TEXT, nullable=False),
        sa.Column("placeholder_ask", JSON, nullable=False),
        sa.Column("hard", BOOLEAN, nullable=False),
        sa.Column("placeholder_timeout_ns", BIGINT),
        sa.Column("completing_timeout_ns", BIGINT),
        sa.Column("rejection", TEXT),
        sa.Column("charged_group", TEXT),
        sa.Column("gang_completed_ns", BIGINT),
        sa.Column("removal_requested_ns", BIGINT),
        sa.Column("removal_ordinal", BIGINT),
        sa.Column("removal_actor", TEXT),
        sa.Column("end_ordinal", BIGINT),
        sa.Column("end_actor", TEXT),
    )
    op.create_index("applications_by_end", "applications", ["to_ns", "partition"])
    op.create_index("applications_by_id", "applications", ["application_id", "partition"])
    op.create_table(
        "application_states",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("application_number", BIGINT, nullable=False),
        sa.Column("application_id", TEXT, nullable=False),
        sa.Column("state", TEXT, nullable=False),
    )
    op.create_index("application_states_by_application", "application_states", ["application_number"])
    op.create_index("application_states_by_end", "application_states", ["to_ns", "partition"])
    op.create_table(
        "holds",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("application_number", BIGINT, nullable=False),
        sa.Column("application_id", TEXT, nullable=False),
        sa.Column("by_queue", TEXT),
        sa.Column("by_user_limit", TEXT),
        sa.Column("by_group_limit", TEXT),
    )
    op.create_index("holds_by_application", "holds", ["application_number"])
    op.create_index("holds_by_end", "holds", ["to_ns", "partition"])
    op.create_table(
        "asks",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("allocation_id", BIGINT, primary_key=True),
        sa.Column("ordinal", BIGINT, nullable=False),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("allocation_key", TEXT, nullable=False),
        sa.Column("application_id", TEXT, nullable=False),
        sa.Column("application_number", BIGINT, nullable=False),
        sa.Column("queue", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=False),
        sa.Column("resource", JSON, nullable=False),
        sa.Column("group_id", BIGINT, nullable=False),
        sa.Column("created_ns", BIGINT, nullable=False),
        sa.Column("priority", BIGINT, nullable=False),
        sa.Column("task_group", TEXT),
        sa.Column("placeholder", BOOLEAN, nullable=False),
        sa.Column("originator", BOOLEAN, nullable=False),
        sa.Column("allow_preempt_self", BOOLEAN, nullable=False),
        sa.Column("allow_preempt_other", BOOLEAN, nullable=False),
        sa.Column("required_node", TEXT),
        sa.Column("node_selector", JSON, nullable=False),
        sa.Column("tags", JSON, nullable=False),
        sa.Column("actor", TEXT),
        sa.Column("resized", BOOLEAN, nullable=False),
        sa.Column("allocated_ns", BIGINT),
        sa.Column("allocated_ordinal", BIGINT),
        sa.Column("node_id", TEXT),
        sa.Column("adopted", BOOLEAN, nullable=False),
        sa.Column("termination_type", TEXT),
        sa.Column("requested_ns", BIGINT),
        sa.Column("request_ordinal", BIGINT),
        sa.Column("request_cause", TEXT),
        sa.Column("request_message", TEXT),
        sa.Column("request_actor", TEXT),
        sa.Column("deadline_ns", BIGINT),
        sa.Column("overdue_ns", BIGINT),
        sa.Column("end_ordinal", BIGINT),
        sa.Column("end_cause", TEXT),
        sa.Column("end_message", TEXT),
        sa.Column("end_actor", TEXT),
        sa.Column("exit_code", BIGINT),
    )
    op.create_index("asks_by_application", "asks", ["application_id", "partition", "allocation_id"])
    op.create_index("asks_by_end", "asks", ["to_ns", "partition"])
    op.create_index("asks_by_key", "asks", ["allocation_key", "partition", "allocation_id"])
    _sparse_index("asks_by_node", "asks", ["node_id", "to_ns"])
    op.create_table(
        "ask_sizes",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("allocation_id", BIGINT, nullable=False),
        sa.Column("resource", JSON, nullable=False),
        sa.Column("group_id", BIGINT, nullable=False),
        sa.Column("actor", TEXT),
    )
    op.create_index("ask_sizes_by_ask", "ask_sizes", ["allocation_id"])
    op.create_index("ask_sizes_by_end", "ask_sizes", ["to_ns", "partition"])
    op.create_table(
        "reservations",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("allocation_id", BIGINT, nullable=False),
        sa.Column("allocation_key", TEXT, nullable=False),
        sa.Column("node_id", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("placeholder_id", BIGINT),
        sa.Column("placeholder_key", TEXT),
    )
    op.create_index("reservations_by_ask", "reservations", ["allocation_id"])
    op.create_index("reservations_by_end", "reservations", ["to_ns", "partition"])
    op.create_table(
        "group_waits",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("group_id", BIGINT, nullable=False),
        sa.Column("code", TEXT, nullable=False),
        sa.Column("subject", TEXT, nullable=False),
        sa.Column("no_preemption", TEXT, nullable=False),
    )
    op.create_index("group_waits_by_end", "group_waits", ["to_ns", "partition"])
    op.create_index("group_waits_by_group", "group_waits", ["group_id", "from_ns"])
    op.create_table(
        "preemptions",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        sa.Column("rule", TEXT, nullable=False),
        sa.Column("deadline_ns", BIGINT, nullable=False),
        sa.Column("allocation_id", BIGINT, nullable=False),
        sa.Column("allocation_key", TEXT, nullable=False),
        sa.Column("application_id", TEXT, nullable=False),
        sa.Column("queue", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=False),
        sa.Column("node_id", TEXT),
        sa.Column("resource", JSON, nullable=False),
        sa.Column("allocated_ns", BIGINT),
        sa.Column("preemptor_id", BIGINT),
        sa.Column("preemptor_key", TEXT),
        sa.Column("preemptor_application_id", TEXT),
        sa.Column("preemptor_user_name", TEXT),
        sa.Column("claimant_queue", TEXT, nullable=False),
        sa.Column("claimant_used", JSON, nullable=False),
        sa.Column("claimant_leaving", JSON, nullable=False),
        sa.Column("claimant_guaranteed", JSON, nullable=False),
        sa.Column("claimant_maximum", JSON, nullable=False),
        sa.Column("victim_queue", TEXT, nullable=False),
        sa.Column("victim_used", JSON, nullable=False),
        sa.Column("victim_leaving", JSON, nullable=False),
        sa.Column("victim_guaranteed", JSON, nullable=False),
        sa.Column("victim_maximum", JSON, nullable=False),
    )
    op.create_index("preemptions_by_end", "preemptions", ["to_ns", "partition"])
    _sparse_index("preemptions_by_preemptor", "preemptions", ["preemptor_id"])
    op.create_index("preemptions_by_start", "preemptions", ["from_ns"])
    op.create_index("preemptions_by_victim", "preemptions", ["allocation_id"])
    op.create_table(
        "watermarks",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("caught_up_ns", BIGINT, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("digest", TEXT, primary_key=True),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=False),
        sa.Column("user_groups", JSON, nullable=False),
        sa.Column("role", TEXT, nullable=False),
        sa.Column("created_ns", BIGINT, nullable=False),
        sa.Column("revoked_ns", BIGINT),
    )
    op.create_index("tokens_by_name", "tokens", ["name"], unique=True)
