"""Placement by tags, forced placement, and changes of the configuration."""

import json

import pytest

from evenhand.model import limits
from evenhand.model.messages import Allocation, Reply
from tests.engine.cluster import Cluster, app, ask, configure, node, release, remove_app

CREATE = "placementrules: [{name: provided, create: true}]"
TEMPLATE = "childtemplate: {maxapplications: 3, resources: {max: {gpu: 3}, guaranteed: {gpu: 1}}}"
FORCE = {"application.create.force": "true"}


def quota(**stored):
    return json.dumps({"resources": {name: {"value": value} for name, value in stored.items()}})


def bounds(cluster, path):
    settings = cluster.follower.state.queues[path].settings
    return settings.max, settings.guaranteed, settings.max_applications


def placed(heard):
    return [event.object_id for event in heard.records("ADD/QUEUE_APP")]


def test_without_a_configuration_all_go_to_the_default_leaf():
    heard = Cluster(None).given(node("n1"), app("a", queue=""), app("b"), ask("a-1"), ask("b-1"))
    assert [allocation.queue for allocation in heard.of(Allocation)] == ["root.default"] * 2


def test_quota_tags_replace_the_templates_pair_at_each_submission(start):
    cluster = start(partition=CREATE, root=TEMPLATE)
    cluster.given(app("x", tags={"Namespace.ResourceQuota": quota(vcore=2000)}))
    assert bounds(cluster, "root.x") == ({"vcore": 2}, {}, 3)
    tags = {"namespace.resourceguaranteed": quota(gpu=2), "namespace.resourcemaxapps": "7"}
    assert sorted(cluster.given(app("x2", tags=tags)).events("QUEUE/SET")) == [
        "QUEUE/SET/QUEUE_GUARANTEED root.x",
        "QUEUE/SET/QUEUE_MAX root.x",
    ]
    cluster.given(app("x3"))
    assert bounds(cluster, "root.x") == ({}, {"gpu": 2}, 7)


def test_raising_a_quota_by_tag_wakes_what_waited(start):
    cluster = start(partition=CREATE, root=TEMPLATE)
    assert cluster.given(node("n1"), app("x"), ask("x-1", 4)).decisions == []
    assert cluster.given(app("x2", tags={"namespace.resourcequota": quota(gpu=4)})).decisions == ["x-1 on n1"]


@pytest.mark.parametrize(
    ("count", "resources"),
    [
        ("0", "{"),
        ("-1", quota(gpu=0)),
        ("many", quota(gpu=-1, vcore=1)),
        ("\u00b2", '{"resources": [1]}'),
        ("9" * 5000, quota(gpu=2**63)),
        (str(2**63), quota(**{"\0": 1})),
        ("", "[" * 5000),
        ("1.5", quota(gpu="many")),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_unreadable_quota_tags_are_ignored(start, count, resources):
    cluster = start(partition=CREATE, root=TEMPLATE)
    cluster.given(app("x", tags={"namespace.resourcemaxapps": count, "namespace.resourcequota": resources}))
    assert bounds(cluster, "root.x") == ({"gpu": 3}, {"gpu": 1}, 3)


def test_quota_tags_leave_a_configured_leaf_alone(start):
    cluster = start()
    cluster.given(app("a", tags={"namespace.resourcequota": quota(gpu=1), "namespace.resourcemaxapps": "1"}))
    assert bounds(cluster, "root.a") == ({}, {}, 0)


def test_gang_that_its_queue_could_never_hold_creates_no_queue(start):
    cluster = start(partition=CREATE, root=TEMPLATE)
    heard = cluster.send(app("x", placeholderAsk={"gpu": 4}))
    assert (len(heard.refusals), heard.events("QUEUE/")) == (1, [])
    cluster.given(app("x", placeholderAsk={"gpu": 4}, tags={"namespace.resourcequota": quota(gpu=4)}))


def test_gang_needs_a_fifo_leaf(start):
    cluster = start("{name: a, properties: {application.sort.policy: fair}}")
    assert len(cluster.send(app("a", placeholderAsk={"gpu": 1})).refusals) == 1
    cluster.given(app("a", placeholderAsk={"gpu": 0}))


def test_forced_application_goes_to_recovery_only_if_all_rules_fail(start):
    cluster = start("{name: a}, {name: default}", root=TEMPLATE)
    heard = cluster.given(app("a", tags=FORCE), app("x", tags=FORCE), app("y"))
    assert placed(heard) == ["root.a", "root.@recovery@", "root.default"]
    assert bounds(cluster, "root.@recovery@") == ({}, {}, 0)
    cluster.given(remove_app("x"))
    assert cluster.exactly_after(10).events() == ["QUEUE/REMOVE/QUEUE_DYNAMIC root.@recovery@"]


def test_recovery_needs_no_access_but_the_default_leaf_does():
    cluster = Cluster("partitions: [{queues: [{name: default}]}]")
    heard = cluster.send(app("x", tags=FORCE), app("y"))
    assert (placed(heard), heard.refusals) == (["root.@recovery@"], ["placement"])


@pytest.mark.parametrize("queue", ["root.@recovery@", "@RECOVERY@", "root.@recovery@.below"])
def test_rule_that_yields_the_recovery_queue_fails(start, queue):
    cluster = start("{name: default}", CREATE)
    assert placed(cluster.given(app("x", queue=queue))) == ["root.default"]


def test_forced_application_never_lands_in_a_parent(start):
    cluster = start("{name: '@recovery@', queues: [{name: below}]}")
    assert placed(cluster.send(app("x", tags=FORCE))) == []


def test_user_without_groups_has_one_of_their_own_name():
    cluster = Cluster("partitions: [{queues: [{name: a, submitacl: ' ines'}]}]")
    assert cluster.send(app("a"), app("a2", groups=["optics"])).refusals == ["placement"]


def test_path_that_is_too_deep_is_rejected(start):
    cluster = start(partition=CREATE)
    assert len(cluster.send(app("x", queue="root" + ".q" * 2 * limits.QUEUE_DEPTH_MAX)).refusals) == 1


def test_nearest_template_counts_alone(start):
    cluster = start("{name: p, parent: true, childtemplate: {maxapplications: 1}}, {name: c}", CREATE, TEMPLATE)
    cluster.given(app("x", queue="root.p.q.x"))
    assert bounds(cluster, "root.p.q.x") == ({}, {}, 1)
    assert bounds(cluster, "root.p.q") == bounds(cluster, "root.c") == ({}, {}, 0)


def test_submission_in_time_keeps_a_dynamic_queue(start):
    cluster = start(partition=CREATE)
    cluster.given(app("x"), remove_app("x"))
    assert cluster.wait(10, app("x"), remove_app("x")).events("DYNAMIC") == []
    assert cluster.exactly_after(10).events() == ["QUEUE/REMOVE/QUEUE_DYNAMIC root.x"]


def test_same_file_again_does_nothing(start):
    cluster = start()
    before = cluster.follower.fact_count
    assert cluster.given(configure()) == []
    assert cluster.follower.fact_count == before


@pytest.mark.parametrize(
    ("queues", "named"),
    [("{name: a, parent: true}, {name: p, queues: [{name: q}]}", "root.a"), ("{name: a}, {name: p}", "root.p")],
)
def test_queue_with_applications_cannot_change_its_kind(start, queues, named):
    cluster = start("{name: a}, {name: p, queues: [{name: q}]}")
    cluster.given(app("a"), app("q", queue="root.p.q"))
    (reply,) = cluster.send(configure(f"{{name: new}}, {queues}"))
    assert type(reply) is Reply and named in reply.reason
    heard = cluster.given(remove_app("a"), remove_app("q"), configure(queues))
    assert heard.events("QUEUE_TYPE") == [f"QUEUE/SET/QUEUE_TYPE {named}"]


def test_children_of_a_new_leaf_go_at_once(start):
    cluster = start("{name: p, queues: [{name: q, queues: [{name: r}]}]}")
    assert cluster.given(configure("{name: p}"), app("p")).events("QUEUE/REMOVE") == [
        "QUEUE/REMOVE/DETAILS_NONE root.p.q.r",
        "QUEUE/REMOVE/DETAILS_NONE root.p.q",
    ]
    assert cluster.wait(100) == []


def test_draining_queue_keeps_its_settings_and_serves_its_applications_until_revived(start):
    limited = "{name: a, resources: {max: {gpu: 1}}}"
    cluster = start(limited)
    cluster.given(node("n1"), app("a"), configure(""))
    heard = cluster.send(ask("a-1"), ask("a-2"), app("a2"))
    assert (heard.decisions, heard.refusals) == (["a-1 on n1"], ["placement"])
    cluster.given(remove_app("a"))
    assert cluster.wait(10, configure(limited)) == []
    assert placed(cluster.wait(100, app("a2"))) == ["root.a"]


def test_nothing_is_created_or_placed_beneath_a_draining_parent(start):
    cluster = start("{name: p, parent: true}", CREATE)
    cluster.given(app("x", queue="root.p.x"), configure("{name: default}", CREATE))
    heard = cluster.send(app("x2", queue="root.p.x"), app("y", queue="root.p.y"))
    assert (placed(heard), heard.refusals) == (["root.default"], ["placement"])


def test_application_keeps_the_group_it_was_charged_to_or_none(start):
    cluster = start()
    cluster.given(node("n1", 8), app("a", groups=["optics"]), app("b", groups=["optics"]), ask("a-1"))
    cluster.given(configure(root="limits: [{groups: [optics], maxresources: {gpu: 1}}]"))
    assert sorted(cluster.given(ask("a-2"), ask("b-1"), ask("b-2")).decisions) == ["a-2 on n1", "b-1 on n1"]
    assert cluster.given(configure()).decisions == ["b-2 on n1"]


def test_revived_application_is_not_counted_again(start):
    cluster = start("{name: a, maxapplications: 1}")
    cluster.given(node("n1"), app("a"), app("a2"), ask("a-1"), ask("a2-1"))
    assert cluster.given(release("a-1")).decisions[-1] == "a2-1 on n1"
    assert cluster.given(ask("a-2")).decisions == ["a-2 on n1"]
