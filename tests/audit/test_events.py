from itertools import islice

import pytest
from msgspec.structs import replace

from evenhand.audit import Audit
from evenhand.audit import questions as q
from evenhand.history import Database, tables
from evenhand.history.migrate import migrate
from evenhand.model.errors import Refused
from evenhand.model.messages import EventRecord
from evenhand.model.quantities import SECOND
from tests.audit.scripts import takeover
from tests.history import runs
from tests.history.support import contents, events_of, fill


def kinds(events):
    return [(event.event_change_type, event.event_change_detail) for event in events]


def test_all_events_come_back_as_they_were_published(busy):
    assert busy.rows(q.Events()) == busy.messages(EventRecord)


def test_a_window_includes_both_ends(busy):
    published = busy.messages(EventRecord)
    since, until = published[300].timestamp_nano, published[600].timestamp_nano
    found = busy.rows(q.Events(since=since, until=until))
    assert found == [event for event in published if since <= event.timestamp_nano <= until]


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"queue": "root"},
        {"queue": "root.org"},
        {"queue": "root.organ"},
        {"user": "bob"},
        {"node": "n1"},
        {"detail": "APP_ALLOC", "queue": "root.org", "user": "alice"},
    ],
)
def test_small_pages_join_up_to_one_large_page(busy, filters, newest_first):
    question = q.Events(since=50 * SECOND, until=200 * SECOND, **filters)
    whole = busy.rows(question)
    pages = [busy.answer(replace(question, limit=len(whole) // 5, newest_first=newest_first))]
    while pages[-1].next:
        pages.append(
            busy.answer(replace(question, limit=len(whole) // 5, newest_first=newest_first, cursor=pages[-1].next))
        )
    assert [event for page in pages for event in page.rows] == (whole[::-1] if newest_first else whole)


def test_a_queue_finds_its_subtree_but_not_a_queue_whose_name_starts_alike(busy):
    def sequences(path):
        return {event.sequence for event in busy.rows(q.Events(queue=path))}

    own = {event.sequence for event in busy.messages(EventRecord) if event.object_id == "root.org"}
    assert sequences("root.org") == own.union(*(sequences(f"root.org.{team}") for team in ("ml", "etl", "misc")))
    assert sequences("root.org").isdisjoint(sequences("root.organ"))


def test_filters_combine(busy):
    filters = {"queue": "root.org", "node": "n1", "user": "bob", "detail": "NODE_ALLOC"}
    each = [{event.sequence for event in busy.rows(q.Events(**{name: value}))} for name, value in filters.items()]
    assert {event.sequence for event in busy.rows(q.Events(**filters))} == set.intersection(*each) != set()


@pytest.mark.parametrize(
    "filters", [{"key": "new"}, {"app": "borrower"}, {"queue": "root.b"}, {"user": "bob"}, {"node": "n1"}]
)
def test_a_name_finds_the_events_of_the_asks_concerned(history, filters):
    found = history.play(takeover()).rows(q.Events(since=40 * SECOND, **filters))
    about_victim = [event for event in found if "new" in (event.object_id, event.reference_id)]
    assert sorted(kinds(about_victim)) == [
        ("NONE", "DETAILS_NONE"),
        ("REMOVE", "ALLOC_PREEMPT"),
        ("REMOVE", "NODE_ALLOC"),
    ]
    assert (found == about_victim) == ("node" not in filters)


def test_paging_is_not_disturbed_by_new_events(history):
    run = history.play(takeover(), recorded=2)
    before = run.rows(q.Events(newest_first=True))
    first = run.answer(q.Events(newest_first=True, limit=3))
    fill(history.database, run.outcomes[2:], run.partition)
    assert [*first.rows, *run.rows(q.Events(newest_first=True, cursor=first.next))] == before
    assert len(run.rows(q.Events())) > len(before)


def test_following_gives_each_matching_event_once(history):
    run = history.play(takeover(), recorded=2)
    known = sum(
        event.event_change_detail == "APP_ALLOC" for outcome in run.outcomes[:2] for event in events_of(outcome)
    )
    coming = run.audit.follow(q.Events(detail="APP_ALLOC"), pause=0.001)
    seen = list(islice(coming, known))
    fill(history.database, run.outcomes[2:], run.partition)
    assert [event.reference_id for event in [*seen, next(coming)]] == ["old", "new", "k"]


def test_a_cursor_serves_only_the_listing_that_gave_it(busy):
    cursor = busy.answer(q.Events(user="bob", limit=1)).next
    for question in (q.Events(user="alice", cursor=cursor), q.Asks(user="bob", cursor=cursor), q.Events(cursor="é!")):
        with pytest.raises(Refused, match="cursor"):
            busy.answer(question)


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_are_right_across_the_blocks_of_the_indexes_and_between_the_events_of_one_row(db_url, newest_first):
    with Database(db_url) as database, Audit(db_url) as audit:
        migrate(database)
        fill(database, runs.random_run(0, count=900))
        stored = contents(database)["events"]
        assert len(stored) > 2 << tables.BLOCK_BITS
        wanted = {
            q.Events(): stored,
            q.Events(key="app1-1"): [row for row in stored if row.allocation_key == "app1-1"],
            q.Events(node="n1"): [row for row in stored if row.node_id == "n1"],
            q.Events(detail="NODE_ALLOC"): [row for row in stored if row.change_detail == "NODE_ALLOC"],
            q.Events(detail="APP_ALLOC"): [row for row in stored if row.change_detail == "APP_ALLOC"],
            q.Events(queue="root.org"): [row for row in stored if f"{row.queue}.".startswith("root.org.")],
        }
        for question, rows in wanted.items():
            question = replace(question, newest_first=newest_first, limit=len(rows) // 20 + 1)
            pages = [audit.answer(question)]
            while pages[-1].next:
                pages.append(audit.answer(replace(question, cursor=pages[-1].next)))
            found = [event for page in pages for event in page.rows]
            assert found == [EventRecord(*row[:10]) for row in rows[:: -1 if newest_first else 1]] != [], question
