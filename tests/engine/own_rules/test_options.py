"""The four rules that are off unless set."""

import pytest

from tests.engine.cluster import app, ask, node, release
from tests.engine.own_rules.stories import asks, begin, gang, obey, queue, started, update

WITHIN = {"preemption_withinqueue": "lowerpriority"}
SHARE = {"preemption_fairshare": "true"}
RELOCATE = {"preemption_relocate": "true"}


def counts(cluster):
    return [sum(key.startswith(leaf) for key in cluster.running) for leaf in "abc"]


def test_job_takes_the_lowest_priority_of_its_own_leaf_after_the_delay(start):
    cluster = begin(start, **WITHIN)
    cluster.given(ask("a-1", priority=1), ask("a-2", priority=2), ask("a-3", priority=5), ask("b-1", priority=-9))
    cluster.given(ask("a-4", priority=5))
    assert cluster.exactly_after(30).victims == ["a-1"]


def test_equal_priority_is_safe_and_nothing_is_taken_in_vain(start):
    cluster = begin(start, **WITHIN)
    cluster.given(ask("a-1", 2), ask("a-2", 2, priority=5))
    cluster.given(ask("a-3", 4, priority=5))
    assert cluster.wait(600).victims == []
    assert cluster.given(update("a-2", priority=4)).victims == ["a-1", "a-2"]


def test_urgent_gang_takes_a_whole_gang_which_then_runs_again(start):
    cluster = begin(start, nodes=(4, 4), preemption_minruntime="2m", **WITHIN)
    cluster.given(gang("a-g", 4, 4, requeue=1))
    cluster.given(gang("a-h", 2, 2, priority=1, timeLimit=60))
    assert cluster.exactly_after(120).victims == ["a-g0", "a-g1"]
    assert started(obey(cluster, 59)) == ["a-h0", "a-h1"]
    assert started(obey(cluster, 1)) == ["a-g0", "a-g1"]


def test_urgent_job_takes_from_its_leaf_while_another_leaf_has_a_plan(start):
    cluster = begin(start, **WITHIN)
    cluster.given(ask("a-1", 4))
    cluster.given(ask("b-1", 4))
    cluster.wait(10, ask("a-2", 4, priority=1))
    heard = obey(cluster, 100)
    assert (heard.victims, started(heard)) == (["a-1"], ["a-2"])


def test_borrowed_work_goes_before_the_leafs_own(start):
    cluster = begin(start, queue("a", guaranteed=4, **WITHIN), queue("b"))
    cluster.given(ask("a-1", 2), ask("b-1", 2))
    cluster.given(ask("a-2", 2, priority=1))
    assert obey(cluster, 100).victims == ["b-1"]


@pytest.mark.parametrize(("gpu", "left"), [(6, 2), (7, 3)])
def test_three_leaves_share_borrowed_room_and_come_to_rest(start, gpu, left):
    cluster = begin(start, *map(queue, "abc"), nodes=(gpu,), **SHARE)
    cluster.given(*asks("a-", gpu, requeue=9))
    cluster.wait(10, *asks("b-", 4, requeue=9), *asks("c-", 4, requeue=9))
    assert (len(obey(cluster, 3600).victims), counts(cluster)) == (4, [left, 2, 2])


def test_shares_go_by_the_guarantees(start):
    cluster = begin(start, queue("a", guaranteed=1), queue("b", guaranteed=3), nodes=(8,), **SHARE)
    cluster.given(*asks("a-", 8, requeue=9))
    cluster.wait(10, *asks("b-", 8, requeue=9))
    assert (len(obey(cluster, 3600).victims), counts(cluster)) == (6, [2, 6, 0])


@pytest.mark.parametrize(
    ("other", "running"),
    [({}, [ask("a-1", 4)]), ({}, [gang("a-g", 1, 1, 1, 1)]), ({"preemption_policy": "disabled"}, asks("a-", 4))],
    ids=["one job", "one gang", "disabled"],
)
def test_leaf_is_not_left_with_less_than_the_taker(start, other, running):
    cluster = begin(start, queue("a", **other), queue("b"), **SHARE)
    cluster.given(*running)
    cluster.given(ask("b-1"))
    assert cluster.wait(600).victims == []


def test_room_is_shared_out_while_the_borrower_has_a_backlog(start):
    cluster = begin(start, nodes=(4, 4), **SHARE)
    cluster.given(*asks("a-", 4, 2), ask("a-wide", 4))
    cluster.wait(10, *asks("b-", 3, 2))
    assert (len(obey(cluster, 600).victims), counts(cluster)) == (2, [2, 2, 0])


def scattered(start, **terms):
    cluster = begin(start, nodes=(4, 4), **RELOCATE)
    cluster.given(ask("b-1", nodeID="n1", **terms), ask("b-2", 2, nodeID="n2", **terms))
    return cluster


def test_cheapest_job_is_moved_after_the_delay_and_starts_again_at_once(start):
    cluster = scattered(start, requeue=1)
    cluster.given(ask("a-1", 4))
    assert cluster.exactly_after(30).victims == ["b-1"]
    assert sorted(cluster.wait(5, release("b-1"), ask("b-3", 2)).decisions[1:]) == ["a-1 on n1", "b-1 on n2"]


def test_job_without_a_requeue_is_not_moved(start):
    cluster = scattered(start)
    cluster.given(ask("a-1", 4))
    assert cluster.wait(600).victims == []


def test_job_is_not_moved_unless_each_has_somewhere_to_go(start):
    cluster = begin(start, nodes=(4, 3, 1), **RELOCATE)
    cluster.given(*asks("b-", 2, 2, nodeID="n1", requeue=1), ask("a-1", 4))
    assert cluster.wait(600).victims == []
    assert sorted(cluster.given(node("n4", 2)).victims) == ["b-1", "b-2"]
    assert started(obey(cluster, 0)) == ["a-1", "b-1", "b-2"]


def test_room_to_which_a_job_moves_is_kept_for_it(start):
    cluster = scattered(start, requeue=1)
    cluster.given(ask("a-1", 4))
    assert cluster.wait(30).victims == ["b-1"]
    cluster.wait(5, ask("b-3", 2))
    assert started(cluster.wait(5, release("b-1"))) == ["a-1", "b-1"]


def test_jobs_are_moved_for_a_gang_and_a_gang_is_moved_whole(start):
    cluster = begin(start, nodes=(4, 4), **RELOCATE)
    cluster.given(gang("b-g", 1, 1, onePerNode=True, requeue=1))
    cluster.given(node("n3", 1), node("n4", 1), gang("a-g", 4, 4))
    heard = obey(cluster, 30)
    assert (heard.victims, started(heard)) == (["b-g0", "b-g1"], ["a-g0", "a-g1", "b-g0", "b-g1"])


@pytest.fixture
def used(start):
    """ines has had the cluster for a day, and b-hold now has it."""
    cluster = begin(start, queue("a"), queue("b"), queue("c"), fairshare_halflife="1d")
    cluster.given(ask("a-1", 4), app("a2", user="omar", completingTimeout=10**7))
    cluster.wait(86_400, release("a-1"), ask("b-hold", 4))
    return cluster


@pytest.mark.parametrize(("priority", "first"), [(0, "a2-1"), (1, "a-2")])
def test_lighter_user_goes_first_within_a_priority(used, priority, first):
    used.given(ask("a-2", 4, priority=priority))
    used.wait(10, ask("a2-1", 4))
    assert started(used.wait(10, release("b-hold"))) == [first]


@pytest.mark.parametrize(("days", "first"), [(0.5, "b-1"), (0.7, "a-2")])
def test_past_usage_halves_in_the_half_life(used, days, first):
    """A day's use and then this long a rest weighs as much as this long a use, at 0.585 days."""
    used.wait(days * 86_400, release("b-hold"), ask("c-hold", 4))
    used.given(ask("a-2", 4), ask("b-1", 4))
    assert started(used.wait(10, release("c-hold"))) == [first]


@pytest.mark.parametrize(
    "bound", [{"most": 3}, {"guaranteed": 3}, {"fields": {"limits": [{"users": ["*"], "maxresources": {"gpu": 3}}]}}]
)
def test_job_is_moved_within_its_quota_or_guarantee(start, bound):
    cluster = begin(start, queue("a"), queue("b", **bound), nodes=(4, 4), **RELOCATE)
    cluster.given(ask("b-1", nodeID="n1", requeue=1), ask("b-2", 2, nodeID="n2"), ask("b-3"), ask("a-1", 4))
    heard = obey(cluster, 30)
    assert (heard.victims, started(heard)) == (["b-1"], ["a-1", "b-1"])


@pytest.mark.parametrize("option", [WITHIN, SHARE, RELOCATE], ids=str)
def test_options_respect_minruntime(start, option):
    cluster = begin(start, nodes=(4, 4), preemption_minruntime="5m", **option)
    if option is RELOCATE:
        cluster.given(ask("a-1", nodeID="n1", requeue=1), ask("a-2", nodeID="n2"))
    else:
        cluster.given(*asks("a-", 2, 4))
    cluster.given(ask("a-3" if option is WITHIN else "b-1", 4, priority=1))
    assert len(cluster.exactly_after(300).victims) == 1


def test_urgent_jobs_of_one_leaf_take_their_victims_in_one_round(start):
    cluster = begin(start, queue("a", most=4), nodes=(8,), **WITHIN)
    cluster.given(*asks("a-low", 6, requeue=1))
    cluster.given(*asks("a-", 3, priority=1))
    assert len(cluster.exactly_after(30).victims) == 3
    assert started(obey(cluster, 600)) == ["a-1", "a-2", "a-3"]


def test_room_is_shared_out_to_a_gang_and_to_a_latecomer(start):
    cluster = begin(start, *map(queue, "abc"), nodes=(4, 4, 4), **SHARE)
    cluster.given(*asks("a-", 8, 2, requeue=9))
    cluster.wait(10, gang("b-g", 2, 2, requeue=9), *asks("b-", 3, 2, requeue=9))
    assert (len(obey(cluster, 600).victims), counts(cluster)) == (3, [3, 3, 0])
    cluster.given(*asks("c-", 4, 2, requeue=9))
    assert (len(obey(cluster, 3600).victims), counts(cluster)) == (2, [2, 2, 2])


def test_heavy_users_plan_is_not_passed_for_ever(used):
    used.given(ask("a-2", 4), release("b-hold"), ask("a2-0", 2, timeLimit=40_000))
    used.given(*asks("a2-", 20, 2, timeLimit=60_000))
    assert "a-2" in started(obey(used, 5 * 86_400))
