"""Plans and backfill: no starvation, and little idling."""

import pytest

from tests.engine.cluster import app, ask, node, on_node, queues_file, release
from tests.engine.own_rules.runs import Run
from tests.engine.own_rules.stories import asks, begin, gang, obey, plans, queue, started, tree, update

USER_LIMIT = {"fields": {"limits": [{"users": ["ines"], "maxresources": {"gpu": 4}}]}}
QUOTAS = pytest.mark.parametrize("bound", [{"most": 4}, USER_LIMIT], ids=["maximum", "limit"])


def pool(name):
    return {"nodeSelector": {"pool": [name]}}


def test_plan_comes_after_two_seconds_at_the_earliest_time_and_place(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("a-1", 3, timeLimit=300, nodeID="n1"), ask("a-2", 3, timeLimit=100, nodeID="n2"), ask("a-3", 4))
    cluster.wait(1.999)
    assert plans(cluster) == {}
    cluster.wait(0.001)
    assert plans(cluster) == {"a-3": (100, "n2")}
    assert cluster.given(*asks("b-", 2)).decisions == ["b-1 on n1"]


def test_plan_uses_least_of_what_is_free_now(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("a-1", 1, timeLimit=100, nodeID="n1"), ask("a-2", 3, timeLimit=100, nodeID="n2"), ask("a-3", 4))
    assert cluster.wait(5, ask("b-1", 3)).decisions == ["b-1 on n1"]


def test_job_may_end_exactly_at_the_plans_time(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 2, timeLimit=100), ask("a-2", 4))
    assert started(cluster.wait(10, ask("b-1", timeLimit=90.5), ask("b-2", timeLimit=90), ask("b-3"))) == ["b-2"]


def test_room_that_the_plan_does_not_need_is_given_only_once(start):
    cluster = begin(start, nodes=(8,))
    cluster.given(ask("a-1", 4, timeLimit=100), ask("a-2", 6))
    assert len(started(cluster.wait(10, *asks("b-", 4)))) == 2
    assert started(obey(cluster, 90)) == ["a-2"]


def test_gang_backfills_only_if_all_of_it_may(start):
    cluster = begin(start, nodes=(8,))
    cluster.given(ask("a-1", 4, timeLimit=100), ask("a-2", 6))
    assert started(cluster.wait(10, gang("b-g", 2, 2), gang("b-h", 2, 2, timeLimit=60))) == ["b-h0", "b-h1"]


def test_plan_is_worked_out_anew_as_work_ends_or_limits_change(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("a-1", 3, timeLimit=100, nodeID="n1"), ask("a-2", 2, timeLimit=50, nodeID="n2"))
    cluster.given(ask("a-3", 1, timeLimit=900, nodeID="n2"), ask("a-4", 4))
    cluster.wait(10, release("a-3"))
    assert plans(cluster) == {"a-4": (50, "n2")}
    cluster.given(update("a-2", timeLimit=500))
    assert plans(cluster) == {"a-4": (100, "n1")}
    cluster.given(on_node("DrainNode", "n1"))
    assert plans(cluster) == {"a-4": (500, "n2")}


def test_plan_holds_while_a_job_outstays_its_limit(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 2, timeLimit=100), ask("a-2", 4))
    assert started(cluster.wait(1000, ask("b-1", timeLimit=10))) == []
    assert started(cluster.given(release("a-1"))) == ["a-2"]


def test_without_limits_the_plan_keeps_the_node_with_the_least_and_youngest_work(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(*asks("a-old", 2, nodeID="n1"))
    cluster.wait(1000, ask("a-1", nodeID="n2"), ask("a-2", 4))
    assert cluster.wait(5, *asks("b-", 3)).decisions == ["b-1 on n1", "b-2 on n1"]
    assert plans(cluster) == {"a-2": (None, "n2")}


def test_job_starts_elsewhere_if_room_comes_there_first(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("a-1", 3, timeLimit=100, nodeID="n1"), ask("a-2", 4, nodeID="n2"), ask("a-3", 4))
    cluster.wait(5, ask("b-1"))
    assert sorted(cluster.given(release("a-2")).decisions[1:]) == ["a-3 on n2", "b-1 on n1"]


@QUOTAS
def test_plan_keeps_quota_but_no_node(start, bound):
    cluster = begin(start, queue("a", **bound), queue("b"), nodes=(8,))
    cluster.given(ask("a-1", 2, timeLimit=100), ask("a-2", 4))
    assert started(cluster.wait(10, ask("a-3"), ask("a-4", timeLimit=50), ask("b-1", 5))) == ["a-4", "b-1"]


@QUOTAS
@pytest.mark.parametrize("limit", [{"timeLimit": 100}, {}], ids=["limited", "unlimited"])
def test_plan_for_quota_passes_to_a_job_with_a_higher_priority(start, bound, limit):
    cluster = begin(start, queue("a", **bound), nodes=(8,))
    cluster.given(ask("a-1", 3, **limit))
    cluster.given(ask("a-2", 4, priority=1))
    assert not started(cluster.wait(5, ask("a-3"), ask("a-4", 4, priority=9, timeLimit=50)))
    assert not started(cluster.wait(5, ask("a-5", priority=5)))
    assert list(plans(cluster)) == ["a-4"]


@pytest.mark.parametrize("order", [{"application_sort_policy": "fair"}, {"fairshare_halflife": "1h"}], ids=str)
def test_plan_yields_to_an_older_job_that_is_alike(start, order):
    """Only the first of equal jobs is tried, so a plan for a later one would keep the room from both."""
    cluster = begin(start, queue("a", **order))
    cluster.given(ask("a-1", 4), ask("a-2", 4, held=True), ask("a-3", 4))
    cluster.wait(5, update("a-2", held=False))
    assert started(cluster.wait(5, release("a-1"))) == ["a-2"]
    assert started(cluster.wait(5, release("a-2"))) == ["a-3"]


def test_plan_under_one_users_limit_does_not_hold_another_user(start):
    cluster = begin(start, queue("a", **USER_LIMIT), nodes=(8,))
    cluster.given(ask("a-1", 2), ask("a-2", 4))
    assert started(cluster.wait(10, app("a2", user="omar"), ask("a2-1", 6))) == ["a2-1"]


@pytest.mark.parametrize("gpu", [1, 3])
def test_plan_keeps_a_parents_maximum_against_a_sibling(start, gpu):
    cluster = begin(start, queue("p", queue("a"), queue("b"), most=4), nodes=(8,))
    cluster.given(ask("a-0"), ask("a-1", 2), ask("a-2", 3))
    assert started(cluster.wait(10, ask("b-1", gpu))) == []
    cluster.wait(10)
    assert started(cluster.given(release("a-1"))) == ["a-2"]


def test_job_that_waits_for_its_quota_does_not_stand_in_for_one_that_waits_for_a_node(start):
    cluster = begin(start, queue("a", most=2), queue("b"), queue("c"), nodes=(4,))
    cluster.given(ask("a-1", 2), ask("a-2", 2))
    cluster.wait(5, ask("b-1", 4))
    assert started(cluster.wait(5, ask("c-1"))) == []


def test_plan_stays_however_the_shares_move(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("a-1", 4), ask("a-2", 2, timeLimit=500), ask("a-3", 4))
    assert started(cluster.wait(10, ask("b-1"), ask("b-2", 4))) == []
    assert started(cluster.wait(100, release("a-2"))) == ["a-3"]


@pytest.mark.parametrize(
    ("other", "later", "passes"),
    [
        ({}, ask("a-3", priority=1), True),
        ({}, ask("a-3"), False),
        ({}, ask("b-1", priority=1000), False),
        ({"guaranteed": 1}, ask("b-1"), True),
        ({"guaranteed": 1}, ask("b-1", 2), False),
        ({"priority_offset": 1}, ask("b-1", priority=-5), True),
    ],
    ids=["priority", "younger", "priority elsewhere", "entitled", "beyond its guarantee", "offset"],
)
def test_to_whom_a_plan_yields(start, other, later, passes):
    cluster = begin(start, queue("a"), queue("b", **other))
    cluster.given(ask("a-1", 2, timeLimit=100), ask("a-2", 4))
    assert bool(started(cluster.wait(10, later))) == passes


@pytest.mark.parametrize(
    ("other", "key"), [({}, "a-3"), ({"guaranteed": 4}, "b-1"), ({"priority_offset": 1}, "b-1")], ids=str
)
def test_job_to_which_a_plan_yields_takes_its_place(start, other, key):
    cluster = begin(start, queue("a"), queue("b", **other), preemption_policy="disabled")
    cluster.given(ask("a-1", 2, timeLimit=100), ask("a-0", 2, timeLimit=50), ask("a-2", 2))
    cluster.wait(10, ask(key, 4, priority=1))
    assert started(obey(cluster, 100)) == [key]


def test_entitled_job_does_not_pass_an_older_one_of_its_own_leaf(start):
    cluster = begin(start, queue("a", guaranteed=4))
    cluster.given(ask("a-1", 2), ask("a-2", 4))
    assert started(cluster.wait(10, ask("a-3"))) == []
    assert started(cluster.wait(100, release("a-1"))) == ["a-2"]


def test_each_pool_has_its_own_plan(start):
    cluster = begin(start, nodes=())
    cluster.given(*(node(name, attributes={"pool": name}) for name in "xyz"))
    cluster.given(*(ask(f"a-{name}{gpu}", gpu, **pool(name)) for name in "xy" for gpu in (2, 4)))
    assert started(cluster.wait(10, *(ask(f"b-{name}", **pool(name)) for name in "xyz"))) == ["b-z"]
    assert started(cluster.given(release("a-y2"))) == ["a-y4"]


def test_plan_for_any_node_leaves_no_pool_to_starve(start):
    cluster = begin(start, nodes=())
    cluster.given(*(node(name, attributes={"pool": name}) for name in "xy"))
    cluster.given(ask("a-1", 3, timeLimit=9000, nodeID="x"), ask("a-2", 2, timeLimit=9900, nodeID="y"))
    cluster.given(ask("a-3", 4), ask("a-4", 4, **pool("y")))
    assert started(cluster.wait(10, ask("b-1", timeLimit=100, **pool("y")))) == ["b-1"]


def test_gangs_of_two_queues_do_not_block_each_other(start):
    cluster = begin(start, queue("a", most=12), queue("b", most=12), nodes=(4, 4, 4, 4))
    cluster.given(ask("a-1", 4, timeLimit=20), *asks("b-", 3, 4, timeLimit=30))
    cluster.given(gang("a-g", 4, 4, 4, timeLimit=100), gang("b-g", 4, 4, 4, timeLimit=100))
    assert len(started(obey(cluster, 130))) == 6


@pytest.mark.parametrize(
    "obstacle",
    [
        on_node("DrainNode", "n2"),
        on_node("UpdateNode", "n2", taints=["x"]),
        on_node("UpdateNode", "n2", occupied={"gpu": 1}),
    ],
    ids=["drain", "taint", "occupied"],
)
def test_job_that_no_longer_fits_the_empty_nodes_holds_nothing(start, obstacle):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("a-1", nodeID="n1"), gang("a-g", 4, 4))
    assert started(cluster.wait(10, ask("b-1", 3))) == []
    assert (started(cluster.given(obstacle)), plans(cluster)) == (["b-1"], {})


@QUOTAS
def test_job_above_its_quota_holds_nothing(start, bound):
    cluster = begin(start, queue("a", **bound), nodes=(8,))
    cluster.given(ask("a-1", 2), ask("a-2", 7))
    assert (started(cluster.wait(10, ask("a-3"))), plans(cluster)) == (["a-3"], {})


def test_plan_keeps_whole_devices(start):
    cluster = begin(start, nodes=())
    cluster.given(
        node("n1", 2000, devices={"gpu": 2}), ask("a-1", 600, timeLimit=100), ask("a-2", 600), ask("a-3", 1000)
    )
    assert len(started(cluster.wait(10, *asks("b-", 2, 400)))) == 1
    assert "a-3" in started(obey(cluster, 90))


def test_backfill_goes_by_priority(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 3, timeLimit=100, priority=9), ask("a-2", 4, priority=9))
    assert started(cluster.wait(10, ask("a-3", timeLimit=5), ask("a-4", timeLimit=80, priority=1))) == ["a-4"]


def test_gangs_plan_keeps_one_rack_and_leaves_the_other(start):
    cluster = begin(start, nodes=())
    cluster.given(*(node(name, attributes={"rack": name[0]}) for name in ("x1", "x2", "y1", "y2")))
    cluster.given(ask("a-1", nodeID="x1", timeLimit=500), ask("a-2", nodeID="y1", timeLimit=100))
    cluster.given(gang("a-g", 4, 4, sameAttribute="rack"))
    assert cluster.wait(10, *asks("b-", 2, 4)).decisions == ["b-1 on x2"]
    assert plans(cluster) == {"a-g0": (100, "y1", "y2")}


def test_job_that_waits_for_quota_and_a_node_is_passed_by_other_queues_only_where_it_can_be(start):
    cluster = begin(start, queue("a", most=4), queue("b"), nodes=(4, 2))
    cluster.given(ask("a-1", 2, nodeID="n1", timeLimit=100), ask("a-2", 4))
    assert cluster.wait(10, *asks("b-", 2, 2)).decisions == ["b-1 on n2"]
    assert started(obey(cluster, 90)) == ["a-2"]


def test_job_that_waits_after_another_has_no_plan_until_then(start):
    cluster = begin(start)
    cluster.given(ask("a-1"), ask("a-2", 4, after=["a-1"]))
    assert started(cluster.wait(10, ask("a-3"))) == ["a-3"]
    assert started(cluster.wait(10, release("a-1"), ask("a-4"))) == []


def test_siblings_under_a_maximum_still_take_turns_by_share(start):
    cluster = begin(start, queue("p", queue("a"), queue("b"), most=4), nodes=(8,))
    cluster.given(*asks("a-", 12, timeLimit=100))
    cluster.wait(10, *asks("b-", 8, timeLimit=100))
    assert [key[0] for key in started(obey(cluster, 90))] == ["a", "a", "b", "b"]


@pytest.mark.parametrize("limit", [{}, {"timeLimit": 100}], ids=["no limits", "limits"])
@pytest.mark.parametrize("wide", [ask("a-w0", 4, priority=100), gang("b-w", 4, 4)], ids=["urgent ask", "gang"])
def test_wide_job_starts_once_the_work_before_it_has_ended(wide, limit):
    """An earlier job may have the plan until it starts, at 106 s."""
    stream = [ask(f"a-{number}", at=number * 8, runFor=90, **limit) for number in range(50)]
    commands = [node("n1"), node("n2"), app("a"), app("b"), *stream[:13], wide | {"at": 100}, *stream[13:]]
    run = Run(queues_file(*tree()), commands, until=300, judged=False)
    assert run.starts[f"{wide['applicationID']}-w0"][0] <= 106 + 90


def test_an_ask_finds_the_only_node_that_is_large_enough_among_many_kinds(start):
    cluster = start(root="properties: {scheduling.rules: evenhand}")
    cluster.given(*(node(f"n{gpus}", gpus) for gpus in range(1, 20)), node("tainted", 30, taints=["spot"]), app("a"))
    cluster.given(on_node("UpdateNode", "n19", occupied={"gpu": 2}))
    assert cluster.given(ask("a-1", 18), ask("a-2", 19)).decisions == ["a-1 on n18"]
