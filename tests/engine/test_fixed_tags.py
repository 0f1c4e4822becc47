"""The tags that a queue fixes."""

from evenhand import config
from evenhand.model import limits
from evenhand.model.messages import Allocation, Reply
from tests.engine.cluster import app, ask, configure, node, queues_file

QUEUES = (
    "{name: a, properties: {fixedtag.cost: lab}}, {name: b, properties: {fixedtag.site: ''}}, {name: c, parent: true}"
)
SETTINGS = {
    "root": "properties: {scheduling.rules: evenhand, fixedtag.cost: shared, fixedtag.site: Köln}",
    "partition": "placementrules: [{name: provided, create: true}]",
}


def tags_of(heard):
    return {allocation.allocation_key: allocation.tags for allocation in heard.of(Allocation)}


def test_they_replace_what_is_sent_and_are_inherited(start):
    cluster = start(QUEUES, **SETTINGS)
    theirs = {"cost": "other team", "own": "kept"}
    heard = cluster.given(
        *(node("n1"), app("a", tags=theirs, commandID="1"), app("b"), app("c", queue="root.c.new")),
        *(ask("a-1", tags=theirs, commandID="2"), ask("b-1", tags={"site": "Bonn"}, commandID="3"), ask("c-1")),
    )
    assert tags_of(heard) == {
        "a-1": {"cost": "lab", "own": "kept", "site": "Köln"},
        "b-1": {"cost": "shared", "site": "Bonn"},
        "c-1": {"cost": "shared", "site": "Köln"},
    }
    apps = cluster.follower.state.apps
    assert (apps["a"].spec.tags, apps["c"].spec.tags) == (tags_of(heard)["a-1"], tags_of(heard)["c-1"])
    warning = "root.a fixes the tag 'cost', so the value given is replaced"
    assert [reply.warnings for reply in heard.of(Reply)] == [(warning,), (warning,), ()]
    assert cluster.given(ask("c-1", commandID="again")).of(Reply)[0].warnings == ()


def test_a_change_holds_for_new_asks_of_live_applications(start):
    cluster = start(QUEUES, **SETTINGS)
    cluster.given(app("a"), ask("a-1"))
    heard = cluster.given(configure(QUEUES.replace("lab", "media"), **SETTINGS), ask("a-2"), node("n1"))
    assert {key: tags["cost"] for key, tags in tags_of(heard).items()} == {"a-1": "lab", "a-2": "media"}


def test_they_count_toward_the_limit_on_tags(start):
    cluster = start(QUEUES, **SETTINGS)
    full = {f"t{number}": "" for number in range(limits.TAGS_MAX - 1)}
    heard = cluster.send(app("a"), ask("a-1", tags=full), app("c", queue="root.c.new", tags=full))
    assert [(reply.code, "fixes" in reply.reason) for reply in heard.of(Reply)] == [("limit", True)] * 2
    assert not cluster.follower.state.asks and "root.c.new" not in cluster.follower.state.queues


def test_a_slip_in_the_property_is_named():
    [warning] = config.load(queues_file("{name: a, properties: {fixedtags.cost: lab}}")).warnings
    assert "did you mean 'fixedtag.cost'" in warning


def test_no_member_of_a_gang_escapes_them(start):
    cluster = start(QUEUES, **SETTINGS)
    members = [{"allocationKey": f"a-{rank}", "resource": {"gpu": 1}} for rank in range(3)]
    members[1]["tags"] = members[2]["tags"] = {"cost": "other team", "role": "worker"}
    gang = {"kind": "AskGang", "applicationID": "a", "gangKey": "g", "members": members, "tags": {"site": "Bonn"}}
    heard = cluster.given(node("n1"), app("a"), gang | {"commandID": "1"})
    fixed = {"cost": "lab", "site": "Köln"}
    assert tags_of(heard) == {"a-0": fixed, "a-1": fixed | {"role": "worker"}, "a-2": fixed | {"role": "worker"}}
    assert len(heard.of(Reply)[0].warnings) == 2
