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
