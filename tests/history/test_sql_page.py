"""The queries and the names in docs/sql.md."""

import re
from pathlib import Path

import pytest
import sqlalchemy as sa

from evenhand.history import tables
from evenhand.model.quantities import SECOND
from tests.history import runs
from tests.history.support import fill

PAGE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
PARAMETERS = {"at": 110 * SECOND, "since": 0, "until": 1800 * SECOND, "key": "s4"}
SPEECH, VISION = "root.labs.speech", "root.labs.vision"
ANSWERS = [
    [("n1", f"s{number}", "sam") for number in range(1, 5)],
    [(SPEECH, 4, None, 2), (VISION, None, 1, 2)],
    [(VISION, "NO_ROOM", 1)],
    [
        (0, "APP", "ADD", "APP_REQUEST", ""),
        (0, "APP", "ADD", "APP_ALLOC", ""),
        (0, "NODE", "ADD", "NODE_ALLOC", ""),
        (130, "APP", "REMOVE", "ALLOC_PREEMPT", ""),
        (130, "REQUEST", "NONE", "DETAILS_NONE", f"Preempted by v1 from application see in {VISION}"),
        (131, "NODE", "REMOVE", "NODE_ALLOC", ""),
    ],
    [("s4", "v1", "GUARANTEE", 1)],
    [(VISION, SPEECH, 1, 130)],
    [("sam", (3 * 1800 + 131) / 3600), ("vera", (1800 - 131) / 3600)],
    [("audio", "a100", 4)],
    [(SPEECH, 4, 0, 0), (VISION, 1, 31, 31)],
    [(SPEECH, 0, 2, "olga"), (VISION, 0, 2, "olga")],
]


def test_the_ten_queries_give_the_storys_answers(database):
    fill(database, runs.run(runs.STORY))
    fill(database, runs.run(runs.STORY), "another")
    with database.read() as connection:
        for query, answer in zip(re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL), ANSWERS, strict=True):
            found = connection.execute(sa.text(query), PARAMETERS)
            plain = [tuple(value if isinstance(value, str | None) else float(value) for value in row) for row in found]
            assert plain == [pytest.approx(row) for row in answer], query


def test_the_page_has_every_table_and_only_real_columns():
    views = (tables.allocations, tables.waits, tables.events)
    known = {table.name: table for table in (*tables.metadata.tables.values(), *views)}
    described = dict(re.findall(r"^\| `(\w+)`[^|]*\|[^|]*\|(.*)\|$", PAGE, re.MULTILINE))
    assert described.keys() == known.keys()
    for name, text in described.items():
        assert set(re.findall(r"`(\w+)`", text)) - known.keys() <= set(known[name].c.keys()), name
