"""An application's placeholders are placed as one gang."""

import pytest

from tests.engine.cluster import app, ask, member, node, on_node, placeholder, release
from tests.engine.own_rules.stories import asks, begin, obey, queue, started

HELD = ["a1-p0", "a1-p1"]
TIMED_OUT = ["a1-p0 DONE TIMEOUT", "a1-p1 DONE TIMEOUT"]


def program(style="Hard"):
    """It needs two nodes, and has a `placeholderTimeout` of 100 s."""
    submission = app("a1", placeholderAsk={"gpu": 8}, gangStyle=style, placeholderTimeout=100)
    return submission, *(placeholder(key, 4) for key in HELD), member("a1-0", 4), member("a1-1", 4)


def test_none_is_placed_until_they_add_up(start):
    cluster = begin(start, nodes=(4, 4))
    submission, first, second, *_ = program()
    assert cluster.given(submission, first).decisions == []
    assert started(cluster.wait(10, second)) == HELD


def test_hard_gang_that_only_waits_its_turn_does_not_fail(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("b-1", 4))
    cluster.given(*program())
    assert cluster.wait(5000, ask("b-2")).decisions == []
    assert started(cluster.given(release("b-1"))) == HELD
    assert started(obey(cluster, 1)) == ["a1-0", "a1-1"]


def test_hard_gang_that_cannot_fit_the_empty_cluster_fails(start):
    cluster = begin(start)
    cluster.given(*program())
    assert sorted(cluster.exactly_after(100).decisions) == ["a1-0 DONE TIMEOUT", "a1-1 DONE TIMEOUT", *TIMED_OUT]


def test_timeout_runs_only_while_the_gang_cannot_fit(start):
    cluster = begin(start)
    cluster.given(ask("b-1", 4))
    cluster.given(*program())
    cluster.wait(50, node("n2"))
    assert cluster.wait(1000, on_node("DrainNode", "n2")).decisions == []
    assert set(TIMED_OUT) < set(cluster.wait(100).decisions)


def test_soft_gang_that_cannot_fit_goes_on_as_ordinary_asks(start):
    cluster = begin(start)
    cluster.given(*program("Soft"))
    assert cluster.exactly_after(100).decisions == [*TIMED_OUT, "a1-0 on n1"]


def test_soft_gang_times_out_from_its_first_plan(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("b-1", 4))
    cluster.given(*program("Soft"))
    assert cluster.exactly_after(102).decisions == [*TIMED_OUT, "a1-0 on n2"]


def test_soft_gang_behind_another_plan_does_not_time_out(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(*asks("a-", 4, 4))
    cluster.wait(10, *program("Soft"))
    assert cluster.wait(500).decisions == []


def test_placed_placeholders_that_nobody_replaces_time_out(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(*program()[:3])
    assert cluster.exactly_after(100).decisions == [f"{key} REQUESTED TIMEOUT" for key in HELD]


@pytest.mark.parametrize(("guarantee", "victims"), [(8, 8), (4, 0)])
def test_placeholders_preempt_as_one_gang(start, guarantee, victims):
    cluster = begin(start, queue("a", guaranteed=guarantee), queue("b"), nodes=(4, 4))
    cluster.given(*asks("b-", 10))
    cluster.given(*program())
    assert len(cluster.wait(30).victims) == victims
    assert started(obey(cluster, 500)) == (["a1-0", "a1-1", *HELD] if victims else [])


def test_members_are_victims_one_by_one(start):
    cluster = begin(start, queue("a"), queue("b", guaranteed=4), nodes=(4, 4))
    cluster.given(*program())
    obey(cluster, 10)
    cluster.given(ask("b-1", 4))
    assert len(obey(cluster, 100).victims) == 1


def test_hard_gang_that_waits_for_its_queues_maximum_does_not_fail(start):
    cluster = begin(start, queue("a", most=8), nodes=(4, 4, 4))
    cluster.given(ask("a-1", 4))
    cluster.given(*program())
    assert cluster.wait(5000, ask("a-2")).decisions == []
    assert started(cluster.given(release("a-1"))) == HELD


def test_placeholders_without_a_total_are_placed_together_too(start):
    cluster = begin(start)
    assert cluster.given(placeholder("a-p0", 4), placeholder("a-p1", 4)).decisions == []
    assert started(cluster.given(node("n2"))) == ["a-p0", "a-p1"]


def test_queues_time_limit_counts_for_the_members_and_not_their_placeholders(start):
    cluster = begin(start, nodes=(4, 4), timelimit_default="30s")
    submission, first, second, *members = program()
    cluster.given(submission, first, second)
    cluster.wait(50, *members)
    assert started(obey(cluster, 0)) == ["a1-0", "a1-1"]
    assert cluster.exactly_after(30).decisions == ["a1-0 REQUESTED TIMEOUT", "a1-1 REQUESTED TIMEOUT"]


def test_real_asks_wait_for_placeholders_that_are_still_to_come(start):
    cluster = begin(start, nodes=(4, 4))
    submission, first, second, *members = program()
    assert cluster.given(submission, first, *members).decisions == []
    cluster.wait(50, second)
    assert started(obey(cluster, 0)) == ["a1-0", "a1-1"]


def test_a_gang_that_is_placed_late_has_the_whole_timeout_for_its_swaps(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("b-1", 4))
    cluster.given(*program("Soft")[:3])
    assert started(cluster.wait(90, release("b-1"))) == HELD
    assert cluster.exactly_after(100).decisions == ["a1-p0 REQUESTED TIMEOUT", "a1-p1 REQUESTED TIMEOUT"]
