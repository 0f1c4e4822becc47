"""The bounds on a partition: past one a command is refused, and room under it comes back."""

import pytest

from evenhand.model import limits
from tests.engine.cluster import app, ask, node, release


def of_types(key, prefix, count):
    return ask(key) | {"resource": {f"{prefix}-{number}": 1 for number in range(count)}}


def test_resource_types_that_nothing_uses_any_more_make_way_for_new_ones(start, monkeypatch):
    monkeypatch.setattr(limits, "RESOURCE_TYPES_MAX", 4)
    cluster = start()
    cluster.given(node("n1"), app("a"), ask("a-1"), of_types("a-2", "old", 3))
    assert cluster.send(of_types("a-3", "new", 1)).refusals == ["limit"]
    cluster.given(release("a-2"), of_types("a-3", "new", 3))
    heard = cluster.given(node("n2") | {"capacity": {f"new-{number}": 1 for number in range(3)}}, ask("a-4"))
    assert heard.decisions == ["a-3 on n2", "a-4 on n1"]


@pytest.mark.parametrize(
    ("limit", "more"),
    [("NODES_MAX", node("n2")), ("APPLICATIONS_MAX", app("b")), ("WAITING_ASKS_MAX", ask("a-2"))],
)
def test_one_too_many_is_refused(start, monkeypatch, limit, more):
    monkeypatch.setattr(limits, limit, 1)
    cluster = start()
    cluster.given(node("n1"), app("a"), ask("a-1", 9))
    assert cluster.send(more).refusals == ["limit"]


def test_sums_stay_within_64_bits(start):
    cluster = start()
    cluster.given(node("n1", 2**63 - 1), app("a"), ask("a-1", 2**63 - 1))
    assert cluster.send(node("n2", 1), ask("a-2", 1)).refusals == ["limit", "limit"]
    assert cluster.given(release("a-1"), ask("a-2", 1)).decisions[-1] == "a-2 on n1"
