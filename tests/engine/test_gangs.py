"""Swaps that are undone or go to another node, and the edges of a gang's timer."""

import pytest

from tests.engine.cluster import app, ask, member, node, on_node, placeholder, release, remove_app

WEST = {"nodeSelector": {"zone": ["west"]}}


@pytest.fixture
def moving(start):
    """a-1 is to replace a-p, which is on n1, and room is held for it on n2."""
    cluster = start()
    cluster.given(node("n1", 2), app("a", placeholderAsk={"gpu": 2}), app("b"), placeholder("a-p", 2))
    heard = cluster.given(node("n2", 2, attributes={"zone": "west"}), member("a-1", 2, **WEST))
    assert heard.decisions == ["a-p REQUESTED PLACEHOLDER_REPLACED"]
    return cluster


def test_room_is_held_on_the_other_node_until_the_placeholder_is_done(moving):
    assert moving.given(ask("b-1")).decisions == []
    assert moving.given(release("a-p")).decisions == ["a-p DONE PLACEHOLDER_REPLACED", "a-1 on n2", "b-1 on n1"]


def test_resize_undoes_the_pairing_and_the_ask_waits_for_the_placeholder_to_go(moving):
    assert moving.given(member("a-1", 1), ask("b-1")).decisions == ["b-1 on n2"]
    assert moving.given(release("a-p")).decisions[1:] == ["a-1 on n2"]


def test_adoption_undoes_the_pairing(moving):
    assert moving.given(member("a-1", 2, nodeID="n2")).decisions == ["a-1 on n2"]
    assert moving.given(release("a-p")).decisions == ["a-p DONE PLACEHOLDER_REPLACED"]


@pytest.mark.parametrize("change", [{"schedulable": False}, {"attributes": {}}, {"capacity": {"gpu": 1}}], ids=str)
def test_node_that_no_longer_suits_undoes_the_pairing(moving, change):
    moving.given(on_node("UpdateNode", "n2", **change))
    assert moving.given(release("a-p")).decisions == ["a-p DONE PLACEHOLDER_REPLACED"]


def test_removing_the_application_starts_no_member(moving):
    assert sorted(moving.given(remove_app("a")).decisions) == [
        "a-1 DONE STOPPED_BY_RM",
        "a-p DONE PLACEHOLDER_REPLACED",
    ]


def test_without_a_declared_size_swaps_begin_once_no_placeholder_waits(start):
    cluster = start()
    assert cluster.given(
        node("n1", 1), app("a"), placeholder("a-p1"), placeholder("a-p2"), member("a-1")
    ).decisions == ["a-p1 on n1"]
    assert cluster.given(release("a-p2")).decisions[1:] == ["a-p1 REQUESTED PLACEHOLDER_REPLACED"]


def test_gang_stays_complete_after_losing_a_placeholder(start):
    cluster = start()
    cluster.given(node("n1"), app("a", placeholderAsk={"gpu": 2}), placeholder("a-p1"), placeholder("a-p2"))
    assert cluster.given(release("a-p1"), member("a-1")).decisions[1:] == ["a-p2 REQUESTED PLACEHOLDER_REPLACED"]


def test_placeholder_that_is_asked_to_end_does_not_complete_a_gang(start):
    cluster = start()
    cluster.given(node("n1"), app("a", placeholderAsk={"gpu": 2}), placeholder("a-p1"))
    heard = cluster.given(release("a-p1", graceful=True), placeholder("a-p2"), member("a-1"))
    assert (heard.decisions[1:], heard.events("APP_RUNNING")) == (["a-p2 on n1"], [])


def test_timer_stops_with_the_last_placeholder_and_starts_afresh_with_the_next(start):
    cluster = start()
    gang = app("a", placeholderAsk={"gpu": 9}, placeholderTimeout=60)
    cluster.given(node("n1"), gang, placeholder("a-p1"), placeholder("a-large", 8))
    cluster.wait(50, release("a-p1"))
    assert cluster.wait(100, placeholder("a-p2")).decisions == ["a-p2 on n1"]
    assert sorted(cluster.exactly_after(60).decisions) == ["a-large DONE TIMEOUT", "a-p2 REQUESTED TIMEOUT"]


def test_timeout_during_a_swap_lets_it_finish(start):
    cluster = start()
    cluster.given(node("n1"), app("a", placeholderAsk={"gpu": 1}, gangStyle="Hard", placeholderTimeout=5))
    cluster.given(placeholder("a-p"), member("a-1"))
    assert cluster.wait(10) == []
    assert cluster.given(release("a-p")).decisions[1:] == ["a-1 on n1"]


def test_new_ask_revives_an_application_that_waits_for_its_leftover_placeholders(start):
    cluster = start()
    cluster.given(node("n1"), app("a", completingTimeout=5), placeholder("a-p"), ask("a-1"))
    cluster.given(release("a-1"))
    assert cluster.exactly_after(5).decisions == ["a-p REQUESTED TIMEOUT"]
    assert cluster.given(ask("a-2")).events("APP/SET") == ["APP/SET/APP_RUNNING a"]
    assert cluster.given(release("a-p")).events("APP/SET") == []
