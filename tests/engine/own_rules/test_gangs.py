"""A gang starts whole, and is lost whole."""

import pytest

from evenhand.model.messages import Allocation, Release
from tests.engine.cluster import app, ask, node, on_node, queues_file, release
from tests.engine.own_rules.runs import Run
from tests.engine.own_rules.stories import begin, gang, obey, plans, queue, started, tree, update

MEMBERS = ["a-g0", "a-g1"]


def test_members_start_together_in_a_fair_leaf_and_know_their_places(start):
    cluster = begin(start, queue("a", application_sort_policy="fair"))
    command = gang("a-g", 4, 3, tags={"run": "7"})
    command["members"][1]["tags"] = {"role": "worker"}
    assert cluster.given(command).decisions == cluster.wait(10**6).decisions == []
    first, second = cluster.given(node("n2", 3)).of(Allocation)
    places = [(own.gang.gang_key, own.gang.rank, own.gang.size, own.gang.first_node_id) for own in (first, second)]
    assert places == [("a-g", 0, 2, "n1"), ("a-g", 1, 2, "n1")]
    assert (first.tags, second.tags) == ({"run": "7"}, {"run": "7", "role": "worker"})


def test_one_per_node_waits_for_a_second_node(start):
    cluster = begin(start)
    assert cluster.given(gang("a-g", 1, 1, onePerNode=True)).decisions == []
    cluster.given(node("n2"))
    assert sorted(cluster.running.values()) == ["n1", "n2"]


def test_nodes_without_the_attribute_have_no_value_in_common(start):
    cluster = begin(start, nodes=(4, 4))
    assert cluster.given(node("r1", attributes={"rack": "1"}), gang("a-g", 4, 4, sameAttribute="rack")).decisions == []
    cluster.given(on_node("UpdateNode", "n2", attributes={"rack": "1"}))
    assert sorted(cluster.running.values()) == ["n2", "r1"]


def test_member_needs_its_own_selector_and_the_gangs(start):
    cluster = begin(start, nodes=())
    command = gang("a-g", 4, 4, nodeSelector={"zone": ["west"]})
    command["members"][1]["nodeSelector"] = {"disk": ["ssd"]}
    cluster.given(
        node("east", attributes={"zone": "east", "disk": "ssd"}),
        node("fast", attributes={"zone": "west", "disk": "ssd"}),
        node("slow", attributes={"zone": "west"}),
        command,
    )
    assert cluster.running == {"a-g0": "slow", "a-g1": "fast"}


def test_unlike_members_find_the_one_way_to_fit(start):
    cluster = begin(start, nodes=(7, 7))
    assert len(started(cluster.given(gang("a-g", 3, 3, 2, 2, 2, 2)))) == 6


@pytest.mark.parametrize(
    "bound", [{"most": 3}, {"fields": {"limits": [{"users": ["ines"], "maxresources": {"gpu": 3}}]}}]
)
def test_gang_must_fit_its_quota_whole(start, bound):
    cluster = begin(start, queue("a", **bound), nodes=(8,))
    assert started(cluster.given(ask("a-1", 2), gang("a-g", 1, 1))) == ["a-1"]
    assert started(cluster.wait(10, release("a-1"))) == MEMBERS


def test_gangs_and_asks_share_one_name_space_until_they_end(start):
    cluster = begin(start)
    cluster.given(gang("a-g", 1, 1), ask("a-x0"))
    assert cluster.send(ask("a-g"), gang("a-g", 1), gang("a-x0", 1), gang("a-x", 1)).refusals == ["conflict"] * 4
    assert started(cluster.given(release("a-g"), gang("a-g", 1, 1))) == MEMBERS


def test_members_may_finish_one_by_one(start):
    cluster = begin(start)
    cluster.given(gang("a-g", 2, 2), ask("a-1", after=["a-g"]), ask("a-2", after=["a-g0"]))
    assert cluster.given(release("a-g0", exitCode=0)).decisions == ["a-g0 DONE STOPPED_BY_RM", "a-2 on n1"]
    assert started(cluster.given(release("a-g1"))) == ["a-1"]


def test_failed_gang_is_not_requeued_and_fails_what_is_after_it(start):
    cluster = begin(start)
    cluster.given(gang("a-g", 2, 2, requeue=2), ask("a-1", after=["a-g"]))
    assert cluster.given(release("a-g0", exitCode=1)).decisions[1:] == ["a-g1 REQUESTED STOPPED_BY_RM"]
    assert cluster.given(release("a-g1")).decisions == ["a-g1 DONE STOPPED_BY_RM", "a-1 DONE STOPPED_BY_RM"]


def test_gang_that_loses_a_node_waits_until_all_of_its_attempt_is_done(start):
    cluster = begin(start, nodes=(4, 4))
    first = cluster.given(gang("a-g", 4, 4, requeue=1), ask("a-1", after=["a-g"])).of(Allocation)
    heard = cluster.given(on_node("RemoveNode", first[0].node_id), node("n3"), node("n4"))
    assert heard.decisions == ["a-g0 DONE NODE_REMOVED", "a-g1 REQUESTED NODE_REMOVED"]
    assert [own.requeued for own in heard.of(Release)] == [True, True]
    second = cluster.wait(20, release("a-g1", exitCode=143)).of(Allocation)
    assert [own.attempt for own in second] == [2, 2]
    assert len({own.allocation_id for own in first + second}) == 4
    assert started(cluster.given(release("a-g0"), release("a-g1"))) == ["a-1"]


def test_gang_that_loses_both_nodes_uses_one_requeue(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(gang("a-g", 4, 4, requeue=1))
    heard = cluster.given(on_node("RemoveNode", "n1"), on_node("RemoveNode", "n2"), node("n3", 8))
    assert [own.attempt for own in heard.of(Allocation)] == [2, 2]


def test_requeued_gang_runs_its_finished_members_again(start):
    cluster = begin(start)
    cluster.given(gang("a-g", 2, 2, requeue=1))
    assert started(cluster.given(release("a-g0"), on_node("RemoveNode", "n1"), node("n2"))) == MEMBERS


def test_gang_that_is_cancelled_between_attempts_does_not_come_back(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(gang("a-g", 4, 4, requeue=1))
    cluster.given(on_node("RemoveNode", "n1"), node("n3"), release("a-g", graceful=True))
    assert (started(obey(cluster, 10)), cluster.follower.state.gangs) == ([], {})


def test_time_limit_ends_every_member(start):
    cluster = begin(start)
    cluster.given(gang("a-g", 1, 1, timeLimit=100))
    cluster.wait(10, update("a-g", timeLimit=50))
    assert cluster.exactly_after(40).decisions == ["a-g0 REQUESTED TIMEOUT", "a-g1 REQUESTED TIMEOUT"]


def test_update_reaches_the_whole_gang(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 4), ask("a-2", 4), gang("a-g", 2, 2, held=True))
    cluster.wait(10, update("a-g", held=False, priority=1))
    assert started(cluster.given(release("a-1"))) == MEMBERS


def test_withdrawing_a_member_withdraws_the_gang_and_its_plan(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 2), gang("a-g", 2, 2))
    cluster.wait(10, ask("a-2"))
    heard = cluster.given(release("a-g0"))
    assert heard.decisions == ["a-g0 DONE STOPPED_BY_RM", "a-g1 DONE STOPPED_BY_RM", "a-2 on n1"]
    assert plans(cluster) == {}


def test_gang_waits_for_a_place_among_the_applications(start):
    cluster = begin(start, queue("a", fields={"maxapplications": 1}))
    assert started(cluster.given(app("a1", completingTimeout=1), ask("a1-1"))) == ["a1-1"]
    assert started(cluster.given(gang("a-g", 1, 1))) == []
    assert started(cluster.wait(10, release("a1-1"))) == MEMBERS


def test_required_node_takes_a_gang_whole(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(gang("a-g", 4, 4))
    assert sorted(cluster.wait(10, ask("b-1", requiredNode="n1")).victims) == MEMBERS


def test_each_attempt_runs_for_the_whole_run_for():
    commands = [node("n1"), node("n2"), app("a"), gang("a-g", 4, 4, runFor=100, requeue=1, timeLimit=100)]
    commands += [ask("a-1", after=["a-g"]), on_node("RemoveNode", "n1", at=60), node("n3", at=70)]
    run = Run(queues_file(*tree()), commands, until=500)
    assert run.starts == {"a-g0": [0, 70], "a-g1": [0, 70], "a-1": [170]}


def test_member_that_fails_while_its_gang_is_being_preempted_does_not_cost_the_requeue(start):
    cluster = begin(start, queue("a"), queue("b", guaranteed=4))
    cluster.given(gang("a-g", 2, 2, requeue=1))
    cluster.given(ask("b-1"))
    cluster.wait(40, release("a-g0", exitCode=137), release("a-g1", exitCode=137))
    assert started(cluster.given(release("b-1"))) == MEMBERS


def test_gang_that_is_held_while_it_runs_is_held_when_it_is_requeued(start):
    cluster = begin(start)
    cluster.given(gang("a-g", 2, 2, requeue=1))
    assert started(cluster.given(update("a-g", held=True), on_node("RemoveNode", "n1"), node("n2"))) == []
    assert started(cluster.given(update("a-g", held=False))) == MEMBERS
