"""Ties and extremes in the order of queues and nodes, and in reservations."""

from tests.engine.cluster import app, ask, node, release

HIGHEST = 2**31 - 1


def test_node_ids_are_compared_as_bytes(start):
    cluster = start()
    names = ["\U0001f600", "n2", "\uff5e", "n10", "N3"]
    heard = cluster.given(*(node(name, 1) for name in names), app("a"), *(ask(f"a-{n}") for n in range(5)))
    assert [decision.split()[-1] for decision in heard.decisions] == sorted(names, key=str.encode)


def test_queue_priority_is_clamped_to_32_bits(start):
    cluster = start(f"{{name: a}}, {{name: b, properties: {{priority.offset: {HIGHEST}}}}}")
    heard = cluster.given(node("n1", 1), app("a"), app("b"), ask("b-1", priority=5), ask("a-1", priority=HIGHEST))
    assert heard.decisions == ["a-1 on n1"]


def test_without_priority_sorting_share_comes_first_and_priority_breaks_the_tie(start):
    cluster = start(root="properties: {application.sort.priority: disabled}")
    asks = [ask("a-1"), ask("a-2"), ask("b-1", priority=1), ask("b-2", priority=1)]
    heard = cluster.given(node("n1"), app("a"), app("b"), *asks)
    assert [decision.split()[0] for decision in heard.decisions] == ["b-1", "a-1", "b-2", "a-2"]


def test_guarantee_of_zero_makes_a_full_share(start):
    cluster = start("{name: a, resources: {guaranteed: {gpu: 0, vcore: 1}}}, {name: b}")
    cluster.given(node("n1", 5), app("a"), app("b"), ask("a-1"), ask("b-1", 3))
    assert cluster.given(ask("a-2"), ask("b-2")).decisions == ["b-2 on n1"]


def test_ask_that_cannot_run_still_lends_its_priority(start):
    cluster = start()
    heard = cluster.given(node("n1", 1), app("a"), app("b"), ask("a-1"), ask("b-1"), ask("b-huge", 99, priority=1))
    assert heard.decisions == ["b-1 on n1"]


def test_update_of_an_ask_leaves_its_priority_and_selector(start):
    cluster = start()
    cluster.given(app("a"), ask("a-1"), ask("a-2"), ask("a-2", priority=9), ask("a-1", nodeSelector={"zone": ["x"]}))
    assert cluster.given(node("n1", 1)).decisions == ["a-1 on n1"]


def test_reservation_takes_the_node_with_the_least_left_over(start):
    cluster = start()
    nodes = [node(name, capacity={"gpu": 4, "memory": memory}) for name, memory in (("n1", 100), ("n2", 10))]
    cluster.given(*nodes, app("a"), ask("a-1", 3), ask("a-2", 3), ask("a-3", resource={"gpu": 2, "memory": 10}))
    cluster.wait(2)
    assert cluster.reserved == {"a-3": "n2"}


def test_nothing_is_reserved_until_the_cluster_as_a_whole_has_room(start):
    cluster = start()
    cluster.given(node("n1", 2), node("n2", 2), app("a"), *(ask(f"a-{n}") for n in range(4)))
    cluster.given(ask("a-large", 2))
    cluster.wait(10, release("a-0"))
    assert cluster.reserved == {}
    cluster.given(release("a-3"))
    assert cluster.reserved == {"a-large": "n1"}


def test_ask_that_its_node_has_woken_several_times_still_waits_its_turn(start):
    cluster = start()
    nodes = node("n1", 8), node("n2", 8)
    urgent = [ask(f"a-{n}", priority=3, requiredNode=host) for n, host in ((3, "n1"), (4, "n1"), (5, "n2"))]
    heard = cluster.given(*nodes, app("a"), ask("a-1"), ask("a-2", requiredNode="n1"), *urgent)
    assert [decision.split()[0] for decision in heard.decisions] == ["a-3", "a-4", "a-5", "a-1", "a-2"]
