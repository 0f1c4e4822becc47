"""No holder of a token can use up a limit for the others. Each story also runs with a new leader at every step."""

from functools import partial

import pytest

from evenhand.model import limits
from evenhand.model.messages import Reply
from tests.engine.cluster import Cluster, app, ask, node, on_node, queues_file, release, remove_app


def sent_by(user, command, role="producer"):
    own = {"user": user} if command["kind"] == "SubmitApplication" else {}
    return command | own | {"sender": {"user": user, "role": role}}


ines, omar = partial(sent_by, "ines"), partial(sent_by, "omar")


def made_up(prefix, count):
    return {f"{prefix}-{number}": 1 for number in range(count)}


@pytest.fixture(params=[False, True], ids=["one leader", "new leaders"])
def cluster(request):
    cluster = Cluster(queues_file(partition="placementrules: [{name: provided, create: true}]"), request.param)
    cluster.given(node("n1"), ines(app("a")), omar(app("b")))
    return cluster


def accepted(cluster, commands):
    heard = cluster.send(*commands)
    assert set(heard.refusals) == {"limit"}
    assert all("leaves for others" in reply.reason for reply in heard.of(Reply))
    return len(commands) - len(heard.refusals)


def test_made_up_types_leave_as_many_for_others(cluster):
    assert accepted(cluster, [ines(ask("a-wide", resource=made_up("a", 125)))]) == 0
    assert accepted(cluster, [ines(ask(f"a-{n}", resource=made_up(f"a{n}", 21))) for n in range(6)]) == 3
    cluster.given(
        omar(ask("b-1", resource=made_up("b", 32))), sent_by("n2", node("n2") | {"capacity": {"tpu": 1}}, "node")
    )
    cluster.given(ines(ask("a-in-use", resource={"tpu": 1, "b-0": 1})))
    cluster.given(ines(release("a-0")), ines(release("a-1")), ines(ask("a-new", resource=made_up("new", 10))))


def test_types_that_nodes_offer_are_nobodys(cluster):
    cluster.given(node("n2") | {"capacity": made_up("real", 100)})
    cluster.given(ines(ask("a-1", resource=made_up("real", 100) | {"coming": 1})))


def test_a_node_cannot_make_up_most_types(cluster):
    def update(**fields):
        return sent_by("n1", on_node("UpdateNode", "n1", **fields), "node")

    assert accepted(cluster, [update(capacity=made_up("x", 60)), update(occupied=made_up("y", 60))]) == 1


def test_huge_asks_leave_as_much_for_others(cluster):
    cluster.given(app("c", user="lena"), ask("c-trusted", 2**63 - 2**54))
    assert accepted(cluster, [ines(ask(f"a-{number}", 2**50)) for number in range(20)]) == 7
    cluster.given(ines(ask("a-small", 9)), ines(ask("a-0", 2**50)))
    assert accepted(cluster, [ines(ask("a-small", 2**50)), ines(ask("a-small", 10))]) == 1
    cluster.given(omar(ask("b-1", 2**50)))


def test_waiting_asks_leave_as_many_for_others(cluster, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_ASKS_MAX", 20)
    assert accepted(cluster, [ines(ask(f"a-{number}", 9)) for number in range(20)]) == 10
    assert accepted(cluster, [omar(ask(f"b-{number}", 9)) for number in range(20)]) == 5
    cluster.given(ines(ask("a-0", 8)), ask("a-trusted", 9), sent_by("root", ask("a-operator", 9), "operator"))
    cluster.given(ines(remove_app("a")), omar(ask("b-more", 9)))


def test_applications_leave_as_many_for_others(cluster, monkeypatch):
    monkeypatch.setattr(limits, "APPLICATIONS_MAX", 21)
    assert accepted(cluster, [ines(app(f"a{number}")) for number in range(20)]) == 9
    cluster.given(omar(app("b2")))


def test_dynamic_queues_count_until_they_are_gone(cluster, monkeypatch):
    def passing_through(number):
        return [ines(app("passing", queue=f"root.deep{number}.leaf")), remove_app("passing")]

    monkeypatch.setattr(limits, "QUEUES_MAX", 23)
    cluster.given(*(command for number in range(5) for command in passing_through(number)))
    assert accepted(cluster, passing_through(5)[:1]) == 0
    cluster.given(ines(app("again", queue="root.deep0.leaf")), omar(app("b2", queue="root.own")))
    cluster.wait(20)
    cluster.given(*passing_through(5))
