"""`python -m benchmarks events` migrates ten million events. Here are every kind of event, and what users added."""

import secrets

import pytest

from evenhand.history import Database
from evenhand.history.migrate import migrate
from tests.history import runs
from tests.history.old_tables import copy_to_old_tables
from tests.history.support import contents, execute, fill


@pytest.fixture
def old(db_url, memory):
    for seed in (0, 3):
        fill(memory, runs.random_run(seed), f"part-{seed}")
    with Database(db_url) as database:
        copy_to_old_tables(memory, database)
        yield database


def test_an_old_history_becomes_what_the_projector_writes_today(old, memory):
    released = execute(old, "SELECT * FROM events ORDER BY partition, sequence")
    # This is how 0.1 took a notice for one to a running ask.
    assert execute(
        old,
        """UPDATE events SET node_id = 'too early' WHERE type = 'REQUEST' AND node_id IS NULL AND time_ns = (
            SELECT allocated_ns FROM asks a WHERE a.partition = events.partition
            AND a.allocation_id = events.allocation_id)""",
    )
    assert migrate(old)
    assert execute(old, "SELECT * FROM events ORDER BY partition, sequence") == released
    for partition in ("part-0", "part-3"):
        migrated, fresh = contents(old, partition), contents(memory, partition)
        assert [row.paired for row in migrated.pop("event_rows")] == [row.paired for row in fresh.pop("event_rows")]
        assert migrated == fresh


def test_a_users_view_on_events_goes_on_working(old):
    execute(old, "CREATE VIEW mine AS SELECT sequence, object_id, resource FROM events WHERE type = 'NODE'")
    execute(old, "CREATE VIEW counted AS SELECT count(*) AS events FROM mine")
    before = execute(old, "SELECT * FROM counted")
    migrate(old)
    assert execute(old, "SELECT * FROM counted") == before != [(0,)]


@pytest.mark.parametrize("db_url", ["postgres"], indirect=True)
def test_whoever_could_read_or_write_events_still_can(old):
    role = f"auditor_{secrets.token_hex(4)}"
    execute(old, f"CREATE ROLE {role}; GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA public TO {role}")
    try:
        migrate(old)
        assert execute(
            old,
            f"""SELECT has_table_privilege('{role}', oid, 'SELECT') AND has_table_privilege('{role}', oid, 'INSERT'),
                       has_table_privilege('{role}', oid, 'DELETE')
                FROM pg_class
                WHERE relkind = 'r' AND relnamespace = CAST('public' AS regnamespace) OR relname = 'events'
                GROUP BY 1, 2""",
        ) == [(True, False)]
    finally:
        execute(old, f"DROP OWNED BY {role}; DROP ROLE {role}")
