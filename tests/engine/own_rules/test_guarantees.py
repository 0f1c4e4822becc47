"""Who is entitled, and whose work goes."""

import pytest

from evenhand.model.messages import Release
from tests.engine.cluster import app, ask, configure, node, on_node, release
from tests.engine.own_rules.stories import asks, begin, gang, obey, queue, started, tree, update

OWNER, BORROWER = queue("a", guaranteed=4), queue("b")


def victims_of(cluster, running, *waiting, seconds=600):
    """All victims until things have come to rest."""
    cluster.given(*running)
    cluster.wait(10, *waiting)
    return sorted(obey(cluster, seconds).victims)


def test_parent_that_is_full_only_in_a_type_of_the_leafs_own_guarantee_is_no_bar(start):
    both = {"resources": {"guaranteed": {"gpu": 4, "vcore": 2}}}
    parent = queue("p", queue("a", guaranteed=2), queue("c", preemption_policy="disabled"), fields=both)
    cluster, size = begin(start, parent, BORROWER, nodes=[{"gpu": 6, "vcore": 3}]), {"gpu": 2, "vcore": 1}
    cluster.given(ask("c-1", 4), ask("c-2", resource={"vcore": 2}), ask("b-1", resource=size))
    cluster.given(ask("a-1", resource=size))
    assert not cluster.wait(5, release("c-2")).victims
    assert obey(cluster, 60).victims == ["b-1"]


def test_job_that_comes_to_be_short_of_a_second_type_takes_from_a_queue_that_is_over_in_that(start):
    def promising(gpu, vcore):
        return {"resources": {"guaranteed": {"gpu": gpu, "vcore": vcore}}}

    queues = queue("a", fields=promising(4, 2)), queue("b", fields=promising(4, 1)), queue("c", guaranteed=1)
    cluster = begin(start, *queues, nodes=[{"gpu": 5, "vcore": 4}])
    cluster.given(ask("b-1", resource={"gpu": 4, "vcore": 2}), ask("a-1", resource={"gpu": 2, "vcore": 2}))
    assert not cluster.wait(60).victims
    assert cluster.send(ask("c-1", resource={"gpu": 1, "vcore": 1}, nodeID="n1")).victims == ["b-1"]


def test_priority_does_not_order_queues_and_an_offset_does(start):
    cluster = begin(start, queue("a"), queue("b"), queue("c", priority_offset=1), nodes=())
    cluster.given(*asks("a-", 2, priority=100), ask("b-1"), ask("c-1", priority=-100))
    assert started(cluster.given(node("n1", 1))) == ["c-1"]
    assert started(cluster.given(node("n2", 2))) == ["a-1", "b-1"]


@pytest.mark.parametrize("shield", [{"priority_offset": 1000}, {"preemption_policy": "fence"}], ids=str)
def test_offset_or_fence_does_not_shield_borrowed_work_or_win_it_back(start, shield):
    cluster = begin(start, OWNER, queue("b", **shield))
    assert victims_of(cluster, asks("b-", 2, 4, priority=9, requeue=9), ask("a-1", 4)) == ["b-1"]
    assert cluster.running == {"a-1": "n1"}


@pytest.mark.parametrize(
    ("queues", "keys", "terms"),
    [
        ((OWNER, queue("b", preemption_policy="disabled")), {}, {}),
        ((queue("p", OWNER, preemption_policy="fence"), BORROWER), {}, {}),
        ((OWNER, BORROWER), {"partition": "preemption: {enabled: false}"}, {}),
        ((OWNER, BORROWER), {}, {"allowPreemptOther": False}),
        ((OWNER, BORROWER), {}, {"held": True}),
        ((queue("p", queue("a"), BORROWER, guaranteed=8),), {}, {}),
        ((OWNER, queue("p", BORROWER, guaranteed=4)), {}, {}),
        (
            (queue("a", guaranteed=4, fields={"limits": [{"users": ["*"], "maxresources": {"gpu": 1}}]}), BORROWER),
            {},
            {},
        ),
    ],
    ids=["disabled", "fence", "partition", "not allowed", "held", "shared guarantee", "parent's guarantee", "limit"],
)
def test_what_does_shield(start, queues, keys, terms):
    assert victims_of(begin(start, *queues, **keys), asks("b-", 4), ask("a-1", 2, **terms)) == []


def test_victim_is_safe_for_its_minruntime(start):
    cluster = begin(start, OWNER, queue("b", preemption_minruntime="10m"))
    cluster.given(gang("b-g", 2, 2))
    cluster.given(ask("a-1"))
    heard = cluster.exactly_after(600)
    assert heard.victims == ["b-g0", "b-g1"]
    assert {own.preemptor.allocation_key for own in heard.of(Release)} == {"a-1"}


def test_leaf_takes_from_its_sibling_though_their_parent_is_at_its_guarantee(start):
    cluster = begin(start, queue("p", queue("a", guaranteed=2), queue("b", guaranteed=2), guaranteed=4))
    assert len(victims_of(cluster, asks("b-", 4, requeue=5), *asks("a-", 3))) == 2


def test_leaves_draw_on_their_parents_guarantee_together(start):
    cluster = begin(start, queue("p", queue("a"), queue("c"), guaranteed=3), BORROWER, nodes=(6,))
    assert len(victims_of(cluster, asks("b-", 6, requeue=5), *asks("a-", 2), *asks("c-", 2))) == 3


def test_fenced_leaf_takes_only_inside_its_fence(start):
    fenced = queue("p", queue("a", guaranteed=4, preemption_policy="default"), queue("c"), preemption_policy="fence")
    cluster = begin(start, fenced, BORROWER)
    assert victims_of(cluster, [ask("c-1", 2, allowPreemptSelf=False), ask("b-1", 2)], *asks("a-", 2, 2)) == ["c-1"]


def test_under_a_full_parent_only_a_siblings_work_helps(start):
    cluster = begin(start, queue("p", queue("a", guaranteed=2), queue("c"), most=4), BORROWER, nodes=(4, 4))
    running = [ask("c-1", 4, nodeID="n1"), *asks("b-", 4, nodeID="n2")]
    assert victims_of(cluster, running, ask("a-1", 2)) == ["c-1"]


def test_maximum_is_freed_on_one_node_for_a_job_on_another(start):
    cluster = begin(start, queue("p", queue("a", guaranteed=4), queue("c"), most=4), nodes=(2, 4))
    assert victims_of(cluster, [ask("c-1", 2, nodeID="n1")], ask("a-1", 4)) == ["c-1"]
    assert cluster.running == {"a-1": "n2"}


def test_queue_that_is_over_only_in_a_type_that_is_not_short_keeps_its_work(start):
    both = {"gpu": 4, "disk": 4}
    cluster = begin(start, queue("a", guaranteed=both), queue("b", guaranteed=both), nodes=({"gpu": 4, "disk": 64},))
    running = asks("b-", 4, resource={"gpu": 1, "disk": 8})
    assert victims_of(cluster, running, ask("a-1", resource={"gpu": 1, "disk": 1})) == []


def test_queue_is_taken_below_its_guarantee_only_if_nothing_else_will_do(start):
    cluster = begin(start, OWNER, queue("b", guaranteed=1), queue("c"), nodes=(4, 4))
    assert victims_of(cluster, [ask("b-1", 4), ask("c-1", 4, allowPreemptSelf=False)], ask("a-1", 4)) == ["c-1"]


def test_queue_at_its_guarantee_loses_no_more(start):
    cluster = begin(start, OWNER, queue("b", guaranteed=2))
    assert len(victims_of(cluster, asks("b-", 4, requeue=5), *asks("a-", 4))) == 2


def test_nobody_goes_unless_the_whole_gang_can_start(start):
    cluster = begin(start, queue("a", guaranteed=8), BORROWER, queue("c", guaranteed=1), nodes=(4, 4))
    assert victims_of(cluster, [ask("b-1", 4), ask("c-1")], gang("a-g", 4, 4)) == []


def test_gang_takes_its_victims_in_one_rack_and_one_round(start):
    cluster = begin(start, queue("a", guaranteed=8), BORROWER, queue("c", guaranteed=1), nodes=())
    cluster.given(*(node(name, attributes={"rack": name[0]}) for name in ("x1", "x2", "y1", "y2")))
    cluster.given(ask("c-1", nodeID="x1"), ask("b-1", 4, nodeID="y1"), ask("b-2", 4, nodeID="y2"))
    cluster.given(gang("a-g", 4, 4, sameAttribute="rack"))
    assert sorted(cluster.exactly_after(30).victims) == ["b-1", "b-2"]
    assert started(cluster.wait(5, release("b-1"), ask("b-3", 4, nodeSelector={"rack": ["y"]}))) == []
    assert started(cluster.wait(5, release("b-2"))) == ["a-g0", "a-g1"]


def test_free_room_counts_and_no_more_is_taken_than_is_needed(start):
    cluster = begin(start, OWNER, BORROWER, nodes=(6,))
    assert victims_of(cluster, [ask("b-1", 1), ask("b-2", 3, priority=1)], ask("a-1", 4)) == ["b-2"]


def test_one_large_victim_serves_several_jobs(start):
    cluster = begin(start, OWNER, BORROWER, nodes=(4, 4))
    cluster.given(*asks("b-", 3, 4))
    cluster.given(*asks("a-", 4))
    assert len(cluster.wait(60).victims) == 1
    assert started(obey(cluster, 100)) == ["a-1", "a-2", "a-3", "a-4"]


def test_work_that_is_leaving_anyway_is_waited_for(start):
    cluster = begin(start, OWNER, BORROWER)
    cluster.given(ask("b-1", 2, timeLimit=20), ask("b-2", 2))
    cluster.given(ask("a-1", 2))
    assert cluster.wait(200).victims == []
    assert started(cluster.given(release("b-1"))) == ["a-1"]


@pytest.mark.parametrize("job", [ask("a-1", 2), gang("a-g", 1, 1)], ids=["ask", "gang"])
def test_overdue_victim_is_replaced_by_another(start, job):
    cluster = begin(start, OWNER, BORROWER, nodes=(2, 2), preemption_grace="1m")
    cluster.given(*asks("b-", 2, 2))
    cluster.given(job)
    (first,) = cluster.wait(89).victims
    (second,) = cluster.wait(1).victims
    assert started(cluster.given(release(second))) and first in cluster.running


def test_overdue_victim_that_is_released_for_its_owner_is_requeued(start):
    cluster = begin(start, OWNER, BORROWER, preemption_grace="1m", preemption_overdue="release")
    cluster.given(gang("b-g", 2, 2, requeue=1))
    cluster.given(ask("a-1"))
    assert started(cluster.wait(90)) == ["a-1"]
    assert started(cluster.given(release("a-1"))) == ["b-g0", "b-g1"]


def test_job_whose_claimed_node_goes_takes_another(start):
    cluster = begin(start, OWNER, BORROWER, nodes=(4, 4))
    cluster.given(*asks("b-", 2, 4))
    cluster.given(ask("a-1", 4))
    (first,) = cluster.wait(30).victims
    assert len(cluster.wait(5, on_node("RemoveNode", cluster.running[first])).victims) == 1


@pytest.mark.parametrize("job", [ask("a-1", 4), gang("a-g", 2, 2)], ids=["ask", "gang"])
def test_job_with_a_claim_starts_on_a_node_that_comes_free_sooner(start, job):
    cluster = begin(start, OWNER, BORROWER)
    cluster.given(ask("b-1", 4))
    cluster.given(job)
    assert cluster.wait(30).victims == ["b-1"]
    assert cluster.wait(5, node("small", 1), node("tainted", taints=["x"])).decisions == []
    cluster.wait(5, node("n2"))
    assert (set(cluster.running.values()), cluster.reserved) == ({"n1", "n2"}, {})


def test_claim_outlasts_a_change_of_priority(start):
    cluster = begin(start, OWNER, BORROWER, nodes=(4, 4))
    cluster.given(*asks("b-", 3, 4))
    cluster.given(gang("a-g", 2, 2))
    assert len(cluster.wait(35, update("a-g", priority=3)).victims) == 1
    heard = obey(cluster, 100)
    assert (heard.victims, started(heard)) == ([], ["a-g0", "a-g1"])


def test_entitled_job_behind_one_that_is_too_large_gets_its_room(start):
    cluster = begin(start, queue("a", guaranteed=2), BORROWER)
    assert len(victims_of(cluster, asks("b-", 4), ask("a-1", 4), ask("a-2", 2), seconds=31)) == 2
    assert "a-2" in cluster.running


def test_job_becomes_entitled_when_its_queues_other_work_ends(start):
    cluster = begin(start, OWNER, BORROWER, nodes=(2, 4))
    assert victims_of(cluster, [ask("a-1", 2, nodeID="n1"), ask("b-1", 4)], ask("a-2", 4)) == []
    assert cluster.given(release("a-1")).victims == ["b-1"]


def test_two_owners_take_back_one_node_at_once(start):
    cluster = begin(start, queue("a", guaranteed=2), BORROWER, queue("c", guaranteed=2))
    cluster.given(*asks("b-", 4))
    cluster.given(ask("a-1", 2), gang("c-g", 1, 1))
    assert len(cluster.exactly_after(30).victims) == 4


@pytest.mark.parametrize("nodes", [(4,), (2, 2)], ids=["one node", "two nodes"])
@pytest.mark.parametrize(
    ("cheap", "dear"),
    [
        (ask("c-1", 2, originator=True), ask("b-1", 2, allowPreemptSelf=False)),
        (ask("c-1", 2), ask("b-1", 2, originator=True)),
        (ask("b-1", 2, priority=9), ask("c-1", 2)),
        (ask("b-1", 2), ask("b-2", 2, priority=1)),
    ],
    ids=["allows it", "no originator", "offset", "priority"],
)
def test_order_of_victims_comes_before_the_work_lost(start, nodes, cheap, dear):
    cluster = begin(start, OWNER, BORROWER, queue("c", priority_offset=1), nodes=nodes)
    cluster.given(cheap)
    cluster.wait(1000)
    assert victims_of(cluster, [dear], ask("a-1", 2)) == [cheap["allocationKey"]]


def test_priority_in_another_leaf_does_not_outweigh_the_work_lost(start):
    cluster = begin(start, OWNER, BORROWER, queue("c"), nodes=(2, 2))
    cluster.given(ask("c-1", 2))
    cluster.wait(1000)
    assert victims_of(cluster, [ask("b-1", 2, priority=9)], ask("a-1", 2)) == ["b-1"]


@pytest.mark.parametrize(("age", "victims"), [(20, ["b-1"]), (1000, ["b-g0", "b-g1", "b-g2"])])
def test_work_lost_is_size_times_time_with_a_gang_counted_whole(start, age, victims):
    cluster = begin(start, OWNER, BORROWER, nodes=(2, 2, 2, 2))
    cluster.given(ask("b-1", 2))
    cluster.wait(age)
    assert victims_of(cluster, [gang("b-g", 2, 2, 2)], ask("a-1", 2)) == victims


def test_several_young_jobs_go_before_one_old(start):
    cluster = begin(start, OWNER, BORROWER, nodes=(4, 4))
    cluster.given(ask("b-old", 4))
    cluster.wait(1000)
    assert victims_of(cluster, asks("b-", 4), ask("a-1", 4)) == ["b-1", "b-2", "b-3", "b-4"]


def test_on_one_node_the_least_work_goes_and_not_the_smallest_jobs(start):
    cluster = begin(start, OWNER, BORROWER, nodes=(8,))
    cluster.given(*asks("b-old", 4))
    cluster.wait(40)
    assert victims_of(cluster, asks("b-", 2, 2), ask("a-1", 4)) == ["b-1", "b-2"]


def test_dynamic_queues_take_back_their_templates_guarantee(start):
    teams = queue("teams", fields={"parent": True, "childtemplate": {"resources": {"guaranteed": {"gpu": 2}}}})
    cluster = begin(start, teams, partition="placementrules: [{name: provided, create: true}]")
    cluster.given(app("x", queue="root.teams.x"), app("y", queue="root.teams.y"))
    assert len(victims_of(cluster, asks("x-", 4, priority=5, requeue=5), *asks("y-", 4))) == 2


@pytest.mark.parametrize("other", [{}, {"priority_offset": 5}], ids=str)
def test_room_that_an_overdue_victim_frees_at_last_goes_to_its_preemptor(start, other):
    cluster = begin(start, OWNER, queue("b", **other), preemption_grace="1m")
    cluster.given(*asks("b-", 4, 2))
    cluster.given(ask("a-1", 4))
    assert sorted(cluster.wait(500).victims) == ["b-1", "b-2"]
    heard = cluster.given(release("b-1"))
    heard += cluster.wait(10, release("b-2"))
    assert (started(heard), heard.victims) == (["a-1"], [])


def test_room_that_the_first_victim_frees_is_not_given_to_another(start):
    cluster = begin(start, OWNER, BORROWER, queue("c", priority_offset=9))
    cluster.given(*asks("b-", 2, 2, requeue=1))
    cluster.given(ask("a-1", 4), ask("c-1", timeLimit=10))
    assert started(cluster.wait(40, release("b-1"))) == []
    assert started(cluster.wait(40, release("b-2"))) == ["a-1"]


def test_victims_stay_asked_when_their_preemptor_is_withdrawn(start):
    cluster = begin(start, OWNER, BORROWER)
    cluster.given(gang("b-g", 2, 2, requeue=1))
    cluster.given(gang("a-g", 2, 2))
    cluster.wait(40, release("a-g"))
    assert started(obey(cluster, 0)) == ["b-g0", "b-g1"]


def test_guarantee_is_taken_back_across_a_deep_tree(start):
    west = queue("west", queue("lab", queue("a", guaranteed=3), guaranteed=4), guaranteed=4)
    east = queue("east", queue("b", guaranteed=1), queue("c", guaranteed=3), guaranteed=4)
    cluster = begin(start, west, east, nodes=(8,))
    victims = victims_of(cluster, [*asks("b-", 5, priority=7), *asks("c-", 3)], *asks("a-", 4))
    assert [key[0] for key in victims] == ["b"] * 3


def test_borrowed_gpus_go_though_the_guarantee_names_only_another_type(start):
    cluster = begin(start, OWNER, queue("b", guaranteed={"disk": 64}), nodes=({"gpu": 4, "disk": 64},))
    assert len(victims_of(cluster, asks("b-", 4, resource={"gpu": 1, "disk": 1}, requeue=9), ask("a-1", 2))) == 2


def test_job_that_is_short_of_two_types_takes_a_victim_for_each(start):
    both = {"gpu": 4, "disk": 4}
    cluster = begin(start, queue("a", guaranteed=both), BORROWER, nodes=({"gpu": 4, "disk": 4, "port": 1},))
    running = [ask("b-1", 4), ask("b-2", resource={"disk": 4}), ask("b-3", resource={"port": 1})]
    assert victims_of(cluster, running, ask("a-1", resource=both)) == ["b-1", "b-2"]


def test_gang_takes_one_gang_and_not_many_nodes_of_older_work(start):
    cluster = begin(start, queue("a", guaranteed=8), BORROWER, nodes=(4,) * 4)
    cluster.given(*asks("b-", 2, 4))
    cluster.wait(20)
    assert victims_of(cluster, [gang("b-g", 4, 4)], gang("a-g", 4, 4)) == ["b-g0", "b-g1"]


def test_gang_does_not_take_a_queue_below_its_guarantee_if_two_queues_can_give(start):
    queues = queue("a", guaranteed=8), queue("b", guaranteed=4), queue("c", guaranteed=4)
    cluster = begin(start, *queues, nodes=(4,) * 4)
    victims = victims_of(cluster, [*asks("b-", 2, 4), *asks("c-", 2, 4)], gang("a-g", 4, 4))
    assert [key[0] for key in victims] == ["b", "c"]


def test_gang_finds_the_victims_that_the_guarantees_allow(start):
    cluster = begin(start, queue("a", guaranteed=8), queue("b", guaranteed=4), queue("c"), nodes=(4,) * 3)
    victims = victims_of(cluster, [ask("c-1", 4, allowPreemptSelf=False), *asks("b-", 2, 4)], gang("a-g", 4, 4))
    assert [key[0] for key in victims] == ["b", "c"]


def test_raised_guarantee_is_taken_at_once(start):
    cluster = begin(start, queue("a"), BORROWER)
    assert victims_of(cluster, [ask("b-1", 4)], ask("a-1", 4)) == []
    assert cluster.given(configure(*tree(OWNER, BORROWER))).victims == ["b-1"]


def test_requeued_job_takes_its_guarantee_back_with_no_new_delay(start):
    cluster = begin(start, OWNER, BORROWER, nodes=(4, 4))
    cluster.given(ask("a-1", 4, requeue=1, nodeID="n1"), ask("b-1", 4))
    assert cluster.wait(100, on_node("RemoveNode", "n1")).victims == ["b-1"]


def test_entitled_job_gets_its_room_from_work_that_backfilled_past_it(start):
    cluster = begin(start, OWNER, BORROWER)
    cluster.given(ask("b-1", 2, timeLimit=9000))
    cluster.wait(1, ask("a-2", 4))
    assert started(cluster.wait(10, ask("b-2", 2, timeLimit=8000))) == ["b-2"]
    assert started(obey(cluster, 20)) == ["a-2"]
