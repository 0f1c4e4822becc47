"""Makes `events` a view on a table that repeats less, and adds the columns and tables of jobs and pruning."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"

BIGINT = sa.BigInteger()
JSON = sa.Text().with_variant(JSONB(), "postgresql")
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_NEW_TABLES: tuple[str, ...] = ("events", "event_rows", "prunings", "daily_usage", "ended_applications", "backups")
_NEW_TABLES += ("gangs", "dependencies", "plans", "drains", "quarantines", "past_usage")

_USUAL_OBJECT = "CASE e.type WHEN 'NODE' THEN e.node_id ELSE e.application_id END"
_FIRST_SIZE = """CASE WHEN a.resized
                     THEN (SELECT s.resource FROM ask_sizes s WHERE s.partition = a.partition AND s.ordinal = a.ordinal)
                     ELSE a.resource END"""
_WITH_ASK = "LEFT JOIN asks a ON a.partition = e.partition AND a.allocation_id = e.allocation_id"

_IS_OTHER_SIDE = """{second}.partition = {first}.partition AND {second}.time_ns + 0 = {first}.time_ns + 0
    AND {first}.type = 'APP' AND {second}.type = 'NODE' AND {second}.change_detail || '' = 'NODE_ALLOC'
    AND {second}.allocation_id = {first}.allocation_id AND {second}.node_id || '' = {first}.node_id || ''
    AND {second}.change_type = {first}.change_type AND {second}.resource = {first}.resource AND {second}.message = ''"""

# The last CASE mends a fault: release 0.1 gave a waiting ask's notice the node that it got later in the same batch.
_COPY = f"""
INSERT INTO event_rows (partition, sequence, time_ns, allocation_id, type, object_id, reference_id, change_type,
                        change_detail, message, resource, queue, application_id, user_name, paired, node_id)
SELECT e.partition, e.sequence, e.time_ns, e.allocation_id, e.type, NULLIF(e.object_id, {_USUAL_OBJECT}),
       NULLIF(e.reference_id, a.allocation_key), e.change_type, e.change_detail, e.message,
       NULLIF(e.resource, {_FIRST_SIZE}), e.queue, e.application_id, e.user_name, later.sequence IS NOT NULL,
       CASE WHEN e.type <> 'REQUEST' OR e.time_ns <> a.allocated_ns THEN e.node_id
            WHEN e.sequence > (SELECT min(o.sequence + 0) FROM events o
                               WHERE o.allocation_key = e.allocation_key AND o.partition = e.partition
                                 AND o.allocation_id = e.allocation_id AND o.change_detail || '' = 'APP_ALLOC')
            THEN e.node_id END
FROM events e {_WITH_ASK}
LEFT JOIN events later ON later.sequence = e.sequence + 1 AND {_IS_OTHER_SIDE.format(first="e", second="later")}
WHERE NOT EXISTS (SELECT 1 FROM events earlier
                  WHERE earlier.sequence = e.sequence - 1 AND {_IS_OTHER_SIDE.format(first="earlier", second="e")})
ORDER BY e.partition, e.sequence
"""
_COPY_PRIORITIES = """
UPDATE ask_sizes SET priority = a.priority FROM asks a
WHERE a.partition = ask_sizes.partition AND a.allocation_id = ask_sizes.allocation_id AND a.priority <> 0
"""
_ROWS = """
SELECT partition, sequence, time_ns, type, object_id, reference_id, change_type, change_detail, message, resource,
       queue, application_id, user_name, node_id, allocation_id, true AS shown
FROM event_rows"""
_OTHER_SIDES = """
SELECT partition, sequence + 1 AS sequence, time_ns, {0} AS type, {1} AS object_id, {1} AS reference_id, change_type,
       {2} AS change_detail, {3} AS message, resource, queue, application_id, user_name, node_id, allocation_id,
       paired AS shown
FROM event_rows"""
_IN_FULL = f"""
SELECT e.partition, e.sequence, e.time_ns, e.type, COALESCE(e.object_id, {_USUAL_OBJECT}) AS object_id,
       COALESCE(e.reference_id, a.allocation_key) AS reference_id, e.change_type, e.change_detail, e.message,
       COALESCE(e.resource, {_FIRST_SIZE}) AS resource,
       e.queue, e.application_id, e.user_name, e.node_id, a.allocation_key, e.allocation_id
FROM ({{}}) e {_WITH_ASK}
WHERE e.shown"""
# Users' own views on `events` and their grants must outlive the table. It is renamed, so that they follow it, and each
# is then made again on the view. Whoever could use the table gets the same rights on its successors and the new tables.
_NOTE_VIEWS = """
CREATE TEMPORARY TABLE views_on_events ON COMMIT DROP AS
SELECT DISTINCT CAST(CAST(c.oid AS regclass) AS text) AS name, pg_get_viewdef(c.oid) AS query, c.reloptions AS options
FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class c ON c.oid = r.ev_class
WHERE d.refobjid = CAST('events' AS regclass) AND d.classid = CAST('pg_rewrite' AS regclass) AND c.relkind = 'v'
"""
_HAND_OVER = """
DO $$
DECLARE found record;
BEGIN
    FOR found IN SELECT * FROM views_on_events LOOP
        EXECUTE 'CREATE OR REPLACE VIEW ' || found.name
            || COALESCE(' WITH (' || array_to_string(found.options, ', ') || ')', '') || ' AS ' || found.query;
    END LOOP;
    FOR found IN SELECT privilege_type AS privilege,
                        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END AS role
                 FROM pg_class, aclexplode(COALESCE(relacl, acldefault('r', relowner)))
                 WHERE oid = CAST('old_events' AS regclass) LOOP
        EXECUTE 'GRANT ' || found.privilege || ' ON {tables} TO ' || found.role;
    END LOOP;
END $$
"""


def upgrade() -> None:
    op.add_column("asks", sa.Column("other_fields", JSON, nullable=False, server_default="{}"))
    op.add_column("configurations", sa.Column("message", TEXT, nullable=False, server_default=""))
    op.add_column("positions", sa.Column("digest", BIGINT, nullable=False, server_default="0"))
    op.add_column("tokens", sa.Column("scope", TEXT))
    _sparse_index("asks_by_request", "asks", "requested_ns", ["to_ns", "partition"])
    _add_job_columns()
    _create_job_tables()
    _create_pruning_tables()
    _create_event_rows()
    op.execute(_COPY)
    if op.get_context().dialect.name == "postgresql":
        op.execute(_NOTE_VIEWS)
        op.rename_table("events", "old_events")
        op.execute(_events_view(postgresql=True))
        op.execute(_HAND_OVER.format(tables=", ".join(_NEW_TABLES)))
        op.drop_table("old_events")
    else:
        op.drop_table("events")
        op.execute(_events_view(postgresql=False))
    _index_event_rows()
    if op.get_context().dialect.name == "postgresql":
        op.execute("ANALYZE event_rows")  # Until autovacuum came by, a page of events would sort all that match.


def _events_view(postgresql: bool) -> str:
    """PostgreSQL keeps an index's order only through a union of bare tables, and SQLite cannot seek in a joined one."""
    texts = ["'NODE'", "NULL", "'NODE_ALLOC'", "''"]
    if postgresql:
        sides = _OTHER_SIDES.format(*(f'CAST({text} AS text) COLLATE "C"' for text in texts))
        return "CREATE VIEW events AS" + _IN_FULL.format(f"{_ROWS} UNION ALL {sides}")
    return f"CREATE VIEW events AS {_IN_FULL.format(_ROWS)} UNION ALL {_IN_FULL.format(_OTHER_SIDES.format(*texts))}"


def _sparse_index(name: str, table: str, present: str, columns: list[str | sa.TextClause]) -> None:
    where = sa.column(present).is_not(None)
    op.create_index(name, table, columns, postgresql_where=where, sqlite_where=where)


def _add_job_columns() -> None:
    for table in ("asks", "ask_sizes"):
        op.add_column(table, sa.Column("time_limit", sa.Double()))
        op.add_column(table, sa.Column("requeue", BIGINT, nullable=False, server_default="0"))
        op.add_column(table, _flag("held"))
    op.add_column("ask_sizes", sa.Column("priority", BIGINT, nullable=False, server_default="0"))
    op.execute(_COPY_PRIORITIES)
    for column in (
        sa.Column("job_id", BIGINT),
        sa.Column("attempt", BIGINT, nullable=False, server_default="1"),
        sa.Column("gang_key", TEXT),
        sa.Column("rank", BIGINT),
        sa.Column("devices", JSON),
        _flag("request_requeue"),
        sa.Column("moves_to", TEXT),
        _flag("requeued"),
    ):
        op.add_column("asks", column)
    _sparse_index("asks_by_job", "asks", "job_id", ["job_id", "partition", "allocation_id"])
    op.add_column("nodes", sa.Column("devices", JSON, nullable=False, server_default="{}"))
    op.add_column("nodes", sa.Column("taints", JSON, nullable=False, server_default="[]"))


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _create_job_tables() -> None:
    _create_spans(
        "gangs",
        sa.Column("job_id", BIGINT, nullable=False),
        sa.Column("gang_key", TEXT, nullable=False),
        sa.Column("application_id", TEXT, nullable=False),
        sa.Column("size", BIGINT, nullable=False),
        sa.Column("same_attribute", TEXT),
        sa.Column("one_per_node", sa.Boolean(), nullable=False),
        sa.Column("actor", TEXT),
    )
    op.create_index("gangs_by_key", "gangs", ["gang_key", "partition"])
    op.create_index("gangs_by_job", "gangs", ["job_id"])
    _create_spans(
        "dependencies",
        sa.Column("allocation_id", BIGINT, nullable=False),
        sa.Column("after_key", TEXT, nullable=False),
    )
    op.create_index("dependencies_by_ask", "dependencies", ["allocation_id"])
    _create_spans(
        "plans",
        sa.Column("allocation_id", BIGINT, nullable=False),
        sa.Column("starts_ns", BIGINT),
        sa.Column("since_ns", BIGINT, nullable=False),
        sa.Column("moved_ns", BIGINT, nullable=False),
        sa.Column("seniority", sa.Double(), nullable=False),
        sa.Column("nodes", JSON, nullable=False),
    )
    op.create_index("plans_by_ask", "plans", ["allocation_id"])
    _create_spans(
        "drains",
        sa.Column("node_id", TEXT, nullable=False),
        sa.Column("evict_ns", BIGINT),
        sa.Column("reason", TEXT, nullable=False),
        sa.Column("actor", TEXT),
        sa.Column("end_ordinal", BIGINT),
    )
    _create_spans(
        "quarantines",
        sa.Column("node_id", TEXT, nullable=False),
        sa.Column("until_ns", BIGINT, nullable=False),
        sa.Column("reason", TEXT, nullable=False),
    )
    _create_spans(
        "past_usage",
        sa.Column("path", TEXT, nullable=False),
        sa.Column("user_name", TEXT),
        sa.Column("average", sa.Double(), nullable=False),
        sa.Column("share", sa.Double(), nullable=False),
        sa.Column("time_ns", BIGINT, nullable=False),
        sa.Column("half_life_ns", BIGINT, nullable=False),
    )


def _create_spans(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(
        name,
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("ordinal", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT),
        *columns,
    )
    op.create_index(f"{name}_by_end", name, ["to_ns", "partition"])


def _create_pruning_tables() -> None:
    op.create_table(
        "prunings",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("checkpoint_id", TEXT, nullable=False),
        sa.Column("entry", BIGINT, nullable=False),
        sa.Column("before_ns", BIGINT, nullable=False),
        sa.Column("dimensions", JSON, nullable=False),
        sa.Column("finished", sa.Boolean(), nullable=False),
    )
    figures = ("hours", "within_guarantee", "borrowed", "placeholder", "lost")
    op.create_table(
        "daily_usage",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("number", BIGINT, primary_key=True),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT, nullable=False),
        sa.Column("queue", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=False),
        sa.Column("labels", JSON, nullable=False),
        sa.Column("resource", TEXT, nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in figures),
    )
    op.create_index("daily_usage_by_end", "daily_usage", ["to_ns", "partition"])
    op.create_table(
        "ended_applications",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("application_number", BIGINT, primary_key=True),
        sa.Column("queue", TEXT),
        sa.Column("user_name", TEXT, nullable=False),
    )
    op.create_table(
        "backups",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("place", TEXT, primary_key=True),
        sa.Column("log_id", TEXT, nullable=False),
        sa.Column("from_ns", BIGINT, nullable=False),
        sa.Column("to_ns", BIGINT, nullable=False),
    )


def _create_event_rows() -> None:
    op.create_table(
        "event_rows",
        sa.Column("partition", TEXT, primary_key=True),
        sa.Column("sequence", BIGINT, primary_key=True),
        sa.Column("time_ns", BIGINT, nullable=False),
        sa.Column("allocation_id", BIGINT),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("object_id", TEXT),
        sa.Column("reference_id", TEXT),
        sa.Column("change_type", TEXT, nullable=False),
        sa.Column("change_detail", TEXT, nullable=False),
        sa.Column("message", TEXT, nullable=False),
        sa.Column("resource", JSON),
        sa.Column("queue", TEXT),
        sa.Column("application_id", TEXT),
        sa.Column("user_name", TEXT),
        sa.Column("node_id", TEXT),
        sa.Column("paired", sa.Boolean(), nullable=False),
    )


def _index_event_rows() -> None:
    block = sa.text("(sequence >> 10)")
    op.create_index("event_rows_by_time", "event_rows", ["time_ns", "partition", block])
    op.create_index("event_rows_by_detail", "event_rows", ["change_detail", "partition", block])
    paired, second = sa.text("paired"), sa.text("(sequence + 1)")
    op.create_index(
        "event_rows_by_pair", "event_rows", ["partition", second], postgresql_where=paired, sqlite_where=paired
    )
    _sparse_index("event_rows_by_ask", "event_rows", "allocation_id", ["allocation_id", "partition"])
    for column in ("application_id", "queue", "node_id", "user_name"):
        _sparse_index(f"event_rows_by_{column.partition('_')[0]}", "event_rows", column, [column, "partition", block])
