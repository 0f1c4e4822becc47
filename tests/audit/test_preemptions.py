from collections import Counter

import pytest

from evenhand.audit import questions as q
from evenhand.model.messages import Release
from evenhand.model.quantities import SECOND
from tests.audit.scripts import app, ask, configure, node, queue, release, remove_node, takeover


def test_preemptions_match_the_requested_releases_one_for_one(busy):
    def essence(row):
        names = (
            "timestamp_nano allocation_key allocation_id application_id queue node_id resource deadline_nano preemptor"
        )
        return [getattr(row, name) for name in names.split()]

    releases = [each for each in busy.messages(Release) if each.termination_type == "PREEMPTED_BY_SCHEDULER"]
    found = busy.rows(q.Preemptions())
    assert [essence(row) for row in found] == [essence(each) for each in releases if each.phase == "REQUESTED"]
    ends = {each.allocation_id: each.timestamp_nano for each in releases if each.phase == "DONE"}
    assert [row.ended_nano for row in found] == [ends.get(row.allocation_id) for row in found]
    assert {row.rule for row in found} == {"GUARANTEE", "REQUIRED_NODE"}


def test_a_row_has_both_queues_as_they_stood_and_what_came_of_it(history):
    run = history.play(takeover())
    (row,) = run.rows(q.Preemptions())
    assert (row.victim.queue, row.victim.used, row.victim.guaranteed) == ("root.b", {"vcore": 4}, {"vcore": 1})
    assert (row.claimant.queue, row.claimant.used, row.claimant.guaranteed) == ("root.a", {}, {"vcore": 2})
    assert (row.outcome, row.run_time_lost, row.preemptor_ran) == ("CONFIRMED", 40, True)
    (then,) = run.rows(q.Preemptions(until=40 * SECOND))
    assert (then.outcome, then.ended_nano, then.run_time_lost, then.preemptor_ran) == ("PENDING", None, 40, False)


@pytest.mark.parametrize(
    ("overdue", "later", "outcome", "ran"),
    [
        ("hold", [], "OVERDUE", False),
        ("release", [], "FORCED", True),
        ("hold", [remove_node("n1", at=42)], "GONE", False),
        ("hold", [release("owner", "k", at=41), release("borrower", "new", at=42)], "CONFIRMED", False),
    ],
)
def test_each_outcome_is_told(history, overdue, later, outcome, ran):
    script = takeover(properties={"preemption.grace": "5s", "preemption.overdue": overdue}) + later
    (row,) = history.play(script, confirm_after=None).rows(q.Preemptions())
    assert (row.outcome, row.preemptor_ran, row.deadline_nano) == (outcome, ran, 45 * SECOND)


def test_quota_enforcement_has_no_preemptor(history):
    def with_maximum(cores, at):
        leaf = queue("a", max=cores, properties={"quota.preemption.delay": "5s"})
        return configure(leaf, preemption={"quotapreemptionenabled": True}, at=at)

    script = [with_maximum(4, 0), node("n1", 4), app("x", "a"), ask("x", "old", 2), ask("x", "new", 2)]
    run = history.play([*script, with_maximum(2, 10)])
    (row,) = run.rows(q.Preemptions())
    assert (row.rule, row.preemptor, row.preemptor_ran, row.claimant.max) == ("QUOTA", None, None, {"vcore": 2})
    assert [(taking.by_queue, taking.from_queue) for taking in run.rows(q.Takings())] == [(None, "root.a")]
    assert "root.a used 4 cores against a maximum of 2 cores" in run.answer(q.Why("new")).lives[0].steps[-2].text


def test_a_name_matches_either_side(history):
    run = history.play([*takeover(), node("n2", 0.1), app("other", "a", "carol"), ask("other", "o", 99)])
    either = {
        "key": ["new", "k"],
        "app": ["borrower", "owner"],
        "queue": ["root.a", "root.b"],
        "user": ["bob", "alice"],
    }
    assert all(run.rows(q.Preemptions(**{field: name})) for field, names in either.items() for name in names)
    neither = {"key": "old", "app": "other", "user": "carol", "node": "n2", "since": 41 * SECOND, "until": 39 * SECOND}
    assert not any(run.rows(q.Preemptions(**{field: name})) for field, name in neither.items())


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_join_up(busy, newest_first):
    first = busy.answer(q.Preemptions(limit=3, newest_first=newest_first))
    found = [*first.rows, *busy.rows(q.Preemptions(cursor=first.next, newest_first=newest_first))]
    assert found == busy.rows(q.Preemptions())[:: -1 if newest_first else 1]


def test_takings_add_up_the_victims_by_pair_of_queues(busy):
    victims, takings = busy.rows(q.Preemptions()), busy.rows(q.Takings())
    assert {(row.by_queue, row.from_queue): row.victims for row in takings} == Counter(
        (row.preemptor.queue, row.queue) for row in victims
    )
    core_hours = sum(row.resource["vcore"] * row.run_time_lost for row in victims) / 3600
    assert sum(row.hours_lost["vcore"] for row in takings) == pytest.approx(core_hours)
