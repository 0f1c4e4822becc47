"""What a Query tells, and to whom."""

import pytest
from msgspec.structs import replace

from evenhand.engine import Engine, State
from evenhand.model import limits
from evenhand.model.commands import Delivery, Query
from evenhand.model.messages import Allocation, Release, Reply
from evenhand.scheduler.outputs import record_of
from evenhand.wire import avro
from tests.engine.cluster import Cluster, app, ask, node, queues_file, release

INES = {"user": "ines", "role": "producer"}
N1 = {"user": "n1", "role": "node"}


def query(**fields):
    return {"kind": "Query", "commandID": "q", **fields}


def reply_to(cluster, **fields):
    [reply] = cluster.send(query(**fields)).of(Reply)
    return reply


def keys(cluster, **fields):
    return [state.allocation_key for state in reply_to(cluster, **fields).result.asks]


@pytest.fixture
def cluster(start):
    """Ines and Omar each have a job that runs, and one that is asked to end. One of hers waits."""
    cluster = start()
    cluster.given(node("n1", 2), app("a"), app("b", user="omar"), ask("a-runs"), ask("b-ends"))
    cluster.given(node("n2", 2), ask("a-ends"), ask("b-runs"), ask("a-waits", 9))
    cluster.given(release("a-ends", graceful=True), release("b-ends", graceful=True))
    return cluster


@pytest.mark.parametrize(
    ("fields", "found"),
    [
        ({"applicationID": "a"}, "a-runs a-ends a-waits"),
        ({"applicationID": "nobody"}, ""),
        ({"applicationID": "a", "keys": []}, ""),
        ({"keys": ["a-waits", "b-runs", "nothing", "a-waits"]}, "b-runs a-waits"),
        ({"applicationID": "a", "keys": ["a-waits", "b-runs"]}, "a-waits"),
        ({"requested": True}, "b-ends a-ends"),
        ({"requested": True, "nodeID": "n2"}, "a-ends"),
        ({"nodeID": "n1"}, "a-runs b-ends"),
        ({"nodeID": "nowhere"}, ""),
        ({"sender": INES}, "a-runs a-ends a-waits"),
        ({"sender": INES, "keys": ["b-runs"]}, ""),
        ({"sender": INES, "nodeID": "n1"}, "a-runs"),
        ({"sender": INES, "requested": True}, "a-ends"),
        ({"sender": N1, "nodeID": "n1", "keys": ["a-runs", "a-waits", "b-runs"]}, "a-runs"),
    ],
)
def test_it_lists_what_is_selected_and_the_sender_may_see(cluster, fields, found):
    assert keys(cluster, **fields) == found.split()


def test_a_token_learns_nothing_of_what_is_not_its_own(cluster):
    assert reply_to(cluster, applicationID="a", sender=INES).result.application.queue == "root.a"
    assert reply_to(cluster, applicationID="a", nodeID="n1", sender=N1).result.application is None
    for fields in (
        {"applicationID": "b", "sender": INES},
        {"sender": N1},
        {"nodeID": "n2", "sender": N1},
        {"sender": {"user": "ines", "role": "reader"}},
    ):
        reply = reply_to(cluster, **fields)
        assert (reply.code, reply.result) == ("forbidden", None)


def test_it_repeats_the_messages_that_were_sent():
    cluster = Cluster(queues_file())
    [allocation] = cluster.given(node("n1"), app("a"), ask("a-1", tags={"t": "x"})).of(Allocation)
    [request] = cluster.wait(5, release("a-1", graceful=True, message="enough")).of(Release)
    cluster.wait(7)
    result = reply_to(cluster, keys=["a-1"]).result
    assert (result.asks[0].allocation, result.asks[0].requested, result.sequence) == (allocation, request, 2)
    cluster.restart()
    [state] = reply_to(cluster, keys=["a-1"]).result.asks
    assert (state.allocation, state.requested) == (replace(allocation, sequence=0), replace(request, sequence=0))


def test_it_is_not_journalled_and_so_works_at_the_first_write_version():
    engine = Engine(State(), config_text=queues_file(), write_version=1)
    engine.step(0, [])
    outcome = engine.step(1, [Delivery(Query(command_id="q")), Delivery(Query())])
    assert outcome.facts == []
    assert [reply.code for reply in outcome.messages] == ["", "invalid"]


def test_a_long_list_comes_in_pages_that_each_fit_a_record():
    cluster = Cluster(queues_file())
    names = [f"a-{number}" for number in range(12)]
    tags = dict.fromkeys("abc", "\N{GRINNING FACE}" * limits.TEXT_LENGTH_MAX)
    cluster.given(node("n1", 12), app("a"), *(ask(name, tags=tags) for name in names))
    cluster.given(release("a-0", graceful=True))
    found, more = [], True
    while more:
        reply = reply_to(cluster, applicationID="a", after=found[-1].allocation_id if found else 0)
        record = record_of(reply)
        assert len(record.value) + sum(len(value) for _, value in record.headers) < limits.RECORD_BYTES_MAX
        assert avro.decode_message(record.value, record.headers) == reply
        found, more = [*found, *reply.result.asks], reply.result.more
    assert [state.allocation_key for state in found] == names


@pytest.mark.parametrize("limit", ["QUERIED_ASKS_MAX", "QUERIED_BYTES_MAX"])
def test_a_flood_of_queries_does_not_hold_up_the_batch(cluster, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    heard = cluster.send(query(), query(), node("n3", 9))
    assert (heard.refusals, heard.decisions) == (["busy"], ["a-waits on n3"])
    assert reply_to(cluster).accepted


def test_an_ask_too_large_for_a_page_is_still_told_of():
    cluster = Cluster(queues_file())
    resource = {chr(0x1F600 + number) * limits.NAME_LENGTH_MAX: 1 for number in range(128)}
    tags = dict.fromkeys("abc", "\N{GRINNING FACE}" * limits.TEXT_LENGTH_MAX)
    cluster.given(node("n1", capacity=resource), app("a"), ask("a-1", resource=resource, tags=tags))
    cluster.given(release("a-1", graceful=True))
    [state] = reply_to(cluster, requested=True).result.asks
    assert (state.resource, state.requested.node_id, state.requested.tags) == (resource, "n1", {})


def test_it_tells_how_a_job_ended_until_the_key_is_used_again(cluster):
    cluster.given(release("a-runs", exitCode=3, message="oops"), release("b-runs"), release("a-ends"))
    cluster.given(release("a-waits"))
    states = reply_to(cluster, keys=["a-runs", "a-ends", "a-waits", "b-runs"]).result.asks
    assert [(state.allocation_key, state.live, state.finished, bool(state.allocation)) for state in states] == [
        ("a-runs", False, True, True),
        ("a-ends", False, False, True),
        ("b-runs", False, True, True),
        ("a-waits", False, False, False),
    ]
    assert (states[0].done.exit_code, states[0].done.message, states[0].done.node_id) == (3, "oops", "n1")
    assert keys(cluster, applicationID="a") == []
    assert keys(cluster, keys=["a-runs", "b-runs"], sender=INES) == ["a-runs"]
    assert keys(cluster, keys=["a-runs"], nodeID="n1", sender=N1) == []
    cluster.given(ask("a-runs"))
    assert [state.live for state in reply_to(cluster, keys=["a-runs"]).result.asks] == [True]
