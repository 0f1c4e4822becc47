"""What version 2 adds to jobs and nodes, under YuniKorn's rules."""

from evenhand.model.messages import Allocation
from tests.engine.cluster import app, ask, member, node, on_node, placeholder, release

OWNER = "{name: a, resources: {guaranteed: {gpu: 8}}}, {name: b}"


def update(key, **terms):
    return release(key) | {"kind": "UpdateAsk", **terms}


def test_held_ask_is_passed_over_and_keeps_its_age(start):
    cluster = start()
    heard = cluster.given(node("n1", 1), app("a"), ask("a-1", held=True), ask("a-2"), ask("a-3"))
    assert heard.decisions == ["a-2 on n1"]
    cluster.given(update("a-1", held=False))
    assert cluster.given(release("a-2")).decisions[-1] == "a-1 on n1"


def test_held_ask_gives_up_its_node_and_does_not_preempt(start):
    cluster = start(OWNER)
    cluster.given(node("n1", 4), node("n2", 1), app("a"), app("b"), ask("b-1", 3))
    cluster.given(ask("a-1", 2))
    cluster.wait(5)
    assert cluster.reserved == {"a-1": "n1"}
    cluster.given(update("a-1", held=True))
    assert (cluster.reserved, cluster.wait(1000).decisions) == ({}, [])
    assert cluster.given(update("a-1", held=False)).victims == ["b-1"]


def test_held_ask_lends_its_application_no_priority(start):
    cluster = start()
    cluster.given(app("a1"), app("a2"), ask("a1-1"), ask("a2-1"), ask("a2-2", priority=9, held=True))
    assert cluster.given(node("n1", 1)).decisions == ["a1-1 on n1"]


def test_ask_starts_when_the_last_job_that_it_is_after_succeeds(start):
    cluster = start()
    cluster.given(node("n1"), app("a"), ask("a-1"), ask("a-2"), ask("a-3", after=["a-1", "a-2"]))
    assert cluster.given(release("a-1")).decisions == ["a-1 DONE STOPPED_BY_RM"]
    assert cluster.given(release("a-2", exitCode=0)).decisions[-1] == "a-3 on n1"


def test_new_priority_moves_a_waiting_ask_and_protects_a_running_one(start):
    cluster = start(OWNER)
    cluster.given(node("n1", 1), app("a"), app("b"), ask("b-1"), ask("b-2"), ask("b-3"), update("b-3", priority=1))
    assert cluster.running == {"b-3": "n1"}
    cluster.given(ask("a-1"))
    assert cluster.wait(100).victims == []
    assert cluster.given(update("b-3", priority=0)).victims == ["b-3"]


def test_preempted_job_waits_again_ahead_of_younger_ones(start):
    cluster = start(OWNER)
    cluster.given(node("n1", 1), app("a"), app("b"), ask("b-1", requeue=1), ask("b-2"))
    cluster.given(ask("a-1"))
    cluster.wait(30)
    assert cluster.given(release("b-1")).decisions[-1] == "a-1 on n1"
    (again,) = cluster.given(release("a-1")).of(Allocation)
    assert (again.allocation_key, again.attempt) == ("b-1", 2)


def test_tainted_node_takes_only_asks_that_tolerate_all_of_its_taints(start):
    cluster = start()
    asks = ask("a-1"), ask("a-2", tolerations=["spot"]), ask("a-3", tolerations=["arm", "spot", "old"])
    assert cluster.given(node("n1", taints=["spot", "arm"]), app("a"), *asks).decisions == ["a-3 on n1"]
    assert (cluster.wait(100).decisions, cluster.reserved) == ([], {})
    assert cluster.given(on_node("UpdateNode", "n1", taints=["spot"])).decisions == ["a-2 on n1"]


def test_share_must_fit_one_device(start):
    cluster = start()
    heard = cluster.given(node("n1", 8, devices={"gpu": 2}), app("a"), ask("a-1", 3), ask("a-2", 3), ask("a-3", 2))
    assert [each.devices for each in heard.of(Allocation)] == [{"gpu": (0,)}, {"gpu": (1,)}]
    (allocation,) = cluster.given(release("a-2")).of(Allocation)
    assert (allocation.allocation_key, allocation.devices) == ("a-3", {"gpu": (1,)})


def test_preemption_frees_a_whole_device_and_no_more(start):
    cluster = start(OWNER)
    sizes = {"b-1": 2, "b-2": 3, "b-3": 2, "b-4": 1}  # The first and the third share a device.
    cluster.given(node("n1", 8, devices={"gpu": 2}), app("a"), app("b"), *(ask(*each) for each in sizes.items()))
    cluster.given(ask("a-1", 4))
    assert cluster.exactly_after(30).victims == ["b-4", "b-2"]
    (allocation,) = cluster.given(release("b-4"), release("b-2")).of(Allocation)
    assert allocation.devices == {"gpu": (1,)}


def test_drain_ends_a_reservation_and_its_end_lets_work_in(start):
    cluster = start()
    cluster.given(node("n1", 4), node("n2", 1), app("a"), ask("a-1", 3), ask("a-2", 2))
    cluster.wait(2)
    assert cluster.given(on_node("DrainNode", "n1")).events("NODE/REMOVE") == ["NODE/REMOVE/NODE_RESERVATION n1 a-2"]
    assert cluster.given(release("a-1")).decisions == ["a-1 DONE STOPPED_BY_RM"]
    assert cluster.given(on_node("DrainNode", "n1", drained=False)).decisions == ["a-2 on n1"]


def test_node_that_is_to_be_emptied_takes_only_what_ends_in_time(start):
    cluster = start()
    cluster.given(node("n1"), app("a"), on_node("DrainNode", "n1", evictAfter=100))
    asks = ask("a-1"), ask("a-2", timeLimit=101), ask("a-3", timeLimit=100), ask("a-4", requiredNode="n1")
    assert cluster.given(*asks).decisions == ["a-3 on n1"]
    assert (cluster.wait(50).decisions, cluster.reserved) == ([], {})
    assert cluster.given(update("a-2", timeLimit=50)).decisions == ["a-2 on n1"]


def test_real_ask_does_not_replace_its_placeholder_on_a_node_that_would_evict_it(start):
    cluster = start()
    cluster.given(node("n1"), app("a"), placeholder("a-1"))
    cluster.given(node("n2"), on_node("DrainNode", "n1", evictAfter=100), member("a-2"))
    assert cluster.given(release("a-1")).decisions[-1] == "a-2 on n2"


def test_node_in_quarantine_gets_no_work_until_that_is_over(start):
    cluster = start(root="properties: {node.quarantine: 10m}")
    cluster.given(node("n1"), node("n2", capacity={"vcore": 1}), app("a", completingTimeout=1000))
    for key in ("a-1", "a-2", "a-3"):
        cluster.given(ask(key))
        cluster.given(release(key, exitCode=1))
    assert cluster.given(ask("a-4")).decisions == []
    assert cluster.exactly_after(600).decisions == ["a-4 on n1"]
