"""Old bills still add up."""

import pytest

from evenhand.archive import folding
from evenhand.audit import Audit
from evenhand.audit import questions as q
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND
from tests.archive.support import USAGE_BY, answers, prune_before
from tests.archive.test_prune import filled
from tests.audit.conftest import zone  # noqa: F401
from tests.history import runs
from tests.history.runs import app, ask, node
from tests.history.test_projector import assert_whole

DAY = 86_400

# Speech runs from January into February, and loses one job on the 34th day. Kim is gone after the second.
MONTHS = [
    {"kind": "Configure", "config": runs.labs(), "at": 29 * DAY + 5000},
    node("n1", {"gpu": 4}, attributes={"zone": "east"}),
    app("old", "root.labs.vision", "kim"),
    ask("old", "o1", {"gpu": 1}, runFor=3600),
    app("talk", "root.labs.speech", "sam", tags={"centre": "audio"}, at=30 * DAY + 7),
    *(
        ask("talk", f"s{number}", {"gpu": 1}, runFor=(3 + number) * DAY, tags={"job": f"{number}"})
        for number in range(4)
    ),
    {"kind": "UpdateNode", "nodeID": "n1", "attributes": {"zone": "west"}, "at": 31 * DAY + 9000},
    app("see", "root.labs.vision", "vera", at=33 * DAY - 50),
    ask("see", "v1", {"gpu": 1}, runFor=2 * DAY, tags={"centre": "video"}),
]
BILLS = [
    q.Usage(),
    q.Usage(by="month,user"),
    q.Usage(by="day,tag:centre,node:zone", zone="Asia/Kolkata"),
    q.Usage(by="week", tag=("centre=audio",)),
    q.Usage(month="1970-01", by=USAGE_BY),
    q.Usage(month="1970-01", user="kim"),
    q.Usage(month="1970-02", zone="Asia/Kolkata", queue="root.labs.speech", tag=("centre",)),
    q.Usage(since="1970-02-01", until="1970-02-02"),
]


async def test_bills_are_the_same_after_each_prune(bus, database, db_url, zone):  # noqa: F811
    zone("Asia/Kolkata")
    log = await filled(bus, database, runs.run(MONTHS))
    with Audit(db_url) as audit:
        expected = answers(audit, BILLS)
        assert all(isinstance(rows, list) and rows for rows in expected.values())
        assert audit.answer(BILLS[4]).rows[0].lost > 23
        for days in (30.5, 32.1, 33.5, 50):
            await prune_before(log, database, int(days * DAY * SECOND), ["node:zone, tag:centre"] if days < 31 else [])
            assert answers(audit, BILLS) == expected
        assert audit.answer(q.Usage()).since_nano < 30 * DAY * SECOND
    await assert_whole(bus, database)


@pytest.mark.parametrize("seed", [3])
async def test_the_totals_of_many_steps_add_up(bus, history, seed, monkeypatch):
    monkeypatch.setattr(folding, "STEP_WEIGHT", 200)
    outcomes = runs.random_run(seed, count=150)
    log, bill = await filled(bus, history, outcomes), [q.Usage(by=USAGE_BY)]
    with Audit(history.name) as audit:
        expected = answers(audit, bill)
        for outcome in outcomes[30::40]:
            await prune_before(log, history, outcome.time)
            assert answers(audit, bill) == expected


async def test_what_the_totals_cannot_tell_is_said_and_never_guessed(bus, history, zone):  # noqa: F811
    zone("UTC")
    await prune_before(await filled(bus, history, runs.run(MONTHS)), history, 34 * DAY * SECOND, keep=())
    refusals = {
        q.Usage(month="1970-01", by="tag:centre"): "kept only by queue, user, and not by tag:centre",
        q.Usage(month="1970-01", app="talk"): "not by app",
        q.Usage(since="1970-02-01 12:00"): "from 1970-02-01T00:00:00Z to 1970-02-02T00:00:00Z was pruned to one total",
        q.Usage(by="day", zone="Europe/Berlin"): "cannot be split at 1970-01-30T23:00:00Z",
        q.Waits(month="1970-01"): "was pruned",
    }
    with Audit(history.name) as audit:
        for question, refusal in refusals.items():
            with pytest.raises(Refused, match=refusal):
                audit.answer(question)
        page = audit.answer(q.Usage(by="app"))
        assert [row.group["app"] for row in page.rows] == ["see", "talk"]
        assert "leaves out what was pruned" in page.notes[0]


async def test_a_tag_that_a_queue_fixes_is_kept_unasked(bus, history):
    config = runs.queues_yaml(runs.queue("labs", properties={"fixedtag.centre": "4711"}))
    work = [node("n", {"gpu": 1}), app("a", "root.labs"), ask("a", "k", {"gpu": 1}, runFor=3600)]
    await prune_before(await filled(bus, history, runs.run(work, config)), history, DAY * SECOND, keep=())
    with Audit(history.name) as audit:
        (row,) = audit.rows(q.Usage(by="tag:centre", month="1970-01"))
    assert (row.group, row.hours) == ({"tag:centre": "4711"}, 1)
