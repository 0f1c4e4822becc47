"""Every kind of EventRecord, and the notices that say why work waits."""

from tests.engine.cluster import app, ask, configure, member, node, on_node, placeholder, release, remove_app

DAY = 86_400
LIMITS = "limits: [{users: [ines], maxresources: {gpu: 2}}, {groups: [optics], maxresources: {gpu: 3}}]"


def resources(records):
    return [dict(record.resource) for record in records]


def test_life_of_an_application(start):
    cluster = start()
    cluster.given(node("n1"))
    assert cluster.given(app("a")).events() == ["APP/ADD/APP_NEW a", "QUEUE/ADD/QUEUE_APP root.a a"]
    assert cluster.wait(10 * DAY) == []
    started = cluster.given(ask("a-1", 2))
    assert sorted(started.events()[:2]) == ["APP/ADD/APP_REQUEST a a-1", "APP/SET/APP_ACCEPTED a"]
    assert sorted(started.events()[2:]) == [
        "APP/ADD/APP_ALLOC a a-1",
        "APP/SET/APP_RUNNING a",
        "NODE/ADD/NODE_ALLOC n1 a-1",
    ]
    ended = cluster.given(release("a-1"))
    assert sorted(ended.events()) == [
        "APP/REMOVE/ALLOC_CANCEL a a-1",
        "APP/SET/APP_COMPLETING a",
        "NODE/REMOVE/NODE_ALLOC n1 a-1",
    ]
    assert resources(started.records("a-1") + ended.records("a-1")) == [{"gpu": 2}] * 5
    assert sorted(cluster.exactly_after(30).events()) == [
        "APP/REMOVE/DETAILS_NONE a",
        "APP/SET/APP_COMPLETED a",
        "QUEUE/REMOVE/QUEUE_APP root.a a",
    ]
    assert cluster.exactly_after(3 * DAY).events() == ["APP/SET/APP_EXPIRED a"]
    assert cluster.engine.next_due() is None


def test_rejected_application_is_announced_with_its_reason_and_expires(start):
    cluster = start(partition="placementrules: [{name: provided, create: true}]")
    heard = cluster.send(app("x", user="9lives"))
    assert heard.events() == ["APP/ADD/APP_NEW x", "APP/SET/APP_REJECT x"]
    assert "9lives" in heard.records("APP_REJECT")[0].message
    assert cluster.exactly_after(3 * DAY).events() == ["APP/SET/APP_EXPIRED x"]


def test_submission_of_an_id_in_use_has_no_event(start):
    cluster = start()
    cluster.given(app("a"))
    heard = cluster.send(app("a"))
    assert (heard.refusals, heard.events()) == (["conflict"], [])


def test_expiry_of_an_earlier_life_leaves_the_new_one_alone(start):
    cluster = start()
    cluster.send(node("n1"), app("a", queue="root.missing"), app("a"), ask("a-1"))
    assert cluster.exactly_after(3 * DAY).events() == ["APP/SET/APP_EXPIRED a"]
    assert cluster.given(ask("a-2")).decisions == ["a-2 on n1"]


def test_removed_application_has_no_last_state_and_never_expires(start):
    cluster = start()
    cluster.given(app("a"), ask("a-1"))
    assert sorted(cluster.given(remove_app("a")).events()) == [
        "APP/REMOVE/DETAILS_NONE a",
        "APP/REMOVE/REQUEST_CANCEL a a-1",
        "QUEUE/REMOVE/QUEUE_APP root.a a",
    ]
    assert cluster.wait(4 * DAY) == []


def test_withdrawn_ask_and_updated_ask(start):
    cluster = start()
    cluster.given(app("a"), ask("a-1"), ask("a-2"))
    assert cluster.given(ask("a-1", 3)) == []
    (event,) = cluster.given(release("a-1")).records()
    assert (event.event_change_type, event.event_change_detail, event.resource) == ("REMOVE", "APP_REQUEST", {"gpu": 3})


def test_requested_end_is_announced_at_the_request_and_the_room_at_the_confirmation(start):
    cluster = start()
    cluster.given(node("n1"), app("a"), ask("a-1"), ask("a-2"))
    assert cluster.given(release("a-1", graceful=True)).events() == ["APP/REMOVE/ALLOC_CANCEL a a-1"]
    assert cluster.given(release("a-1")).events() == ["NODE/REMOVE/NODE_ALLOC n1 a-1"]


def test_life_of_a_node(start):
    cluster = start()
    cluster.given(node("n0", 1))
    added = cluster.given(node("n1"))
    assert added.events() == ["NODE/ADD/DETAILS_NONE n1", "QUEUE/SET/QUEUE_MAX root"]
    assert resources(added.records()) == [{"gpu": 4}, {"gpu": 5}]
    for schedulable in ("false", "true"):
        (event,) = cluster.given(on_node("UpdateNode", "n1", schedulable=schedulable == "true")).records()
        assert (event.event_change_detail, event.message) == ("NODE_SCHEDULABLE", f"schedulable: {schedulable}")
    changed = cluster.given(on_node("UpdateNode", "n1", capacity={"vcore": 2, "gpu": 0}, occupied={"vcore": 1}))
    assert dict(zip(changed.events(), resources(changed.records()), strict=True)) == {
        "NODE/SET/NODE_CAPACITY n1": {"vcore": 2},
        "NODE/SET/NODE_OCCUPIED n1": {"vcore": 1},
        "QUEUE/SET/QUEUE_MAX root": {"gpu": 1, "vcore": 2},
    }
    same = on_node("UpdateNode", "n1", capacity={"vcore": 2}, schedulable=True, attributes={"zone": "west"})
    assert cluster.given(same) == []
    removed = cluster.given(on_node("RemoveNode", "n1"))
    assert removed.events() == ["NODE/REMOVE/NODE_DECOMISSION n1", "QUEUE/SET/QUEUE_MAX root"]
    assert removed.records()[1].resource == {"gpu": 1}


def test_reservation_is_announced_when_made_and_when_freed(start):
    cluster = start()
    cluster.given(node("n1"), node("n2"), app("a"), ask("a-1", 3), ask("a-2", 3), ask("a-3", 2))
    assert cluster.wait(1.999999999) == []
    assert cluster.wait(1e-9).events() == ["NODE/ADD/NODE_RESERVATION n1 a-3"]
    heard = cluster.given(release("a-2"))
    assert heard.events("a-3")[0] == "NODE/REMOVE/NODE_RESERVATION n1 a-3"
    assert heard.decisions[-1] == "a-3 on n2"


def test_configured_queues_come_change_and_go(start):
    cluster = start()
    assert cluster.start.events() == [f"QUEUE/ADD/DETAILS_NONE {path}" for path in ("root", "root.a", "root.b")]
    heard = cluster.given(configure("{name: a, parent: true, resources: {max: {gpu: 4}, guaranteed: {gpu: 2}}}"))
    assert dict(zip(heard.events(), resources(heard.records()), strict=True)) == {
        "QUEUE/SET/QUEUE_MAX root.a": {"gpu": 4},
        "QUEUE/SET/QUEUE_GUARANTEED root.a": {"gpu": 2},
        "QUEUE/SET/QUEUE_TYPE root.a": {},
    }
    assert cluster.exactly_after(10).events() == ["QUEUE/REMOVE/DETAILS_NONE root.b"]


def test_dynamic_parent_goes_ten_seconds_after_its_last_child(start):
    cluster = start(partition="placementrules: [{name: provided, create: true}]")
    assert cluster.given(app("x", queue="root.p.q")).events("DYNAMIC") == [
        "QUEUE/ADD/QUEUE_DYNAMIC root.p",
        "QUEUE/ADD/QUEUE_DYNAMIC root.p.q",
    ]
    cluster.wait(100, remove_app("x"))
    assert cluster.exactly_after(10).events() == ["QUEUE/REMOVE/QUEUE_DYNAMIC root.p.q"]
    assert cluster.exactly_after(10).events() == ["QUEUE/REMOVE/QUEUE_DYNAMIC root.p"]


def test_quota_preemption_is_announced_for_the_queue_and_each_victim(start):
    switch, delay = "preemption: {quotapreemptionenabled: true}", "properties: {quota.preemption.delay: 5s}"
    cluster = start("{name: a}", switch)
    cluster.given(node("n1"), app("a"), ask("a-1"), ask("a-2"))
    cluster.given(configure(f"{{name: a, resources: {{max: {{gpu: 1}}}}, {delay}}}", switch))
    heard = cluster.exactly_after(5)
    assert sorted(heard.events()) == [
        "APP/REMOVE/ALLOC_PREEMPT a a-2",
        "QUEUE/SET/QUEUE_PREEMPTION root.a",
        "REQUEST/NONE/DETAILS_NONE a-2 a",
    ]
    assert heard.notices == ["Preempted by Quota change enforcement process in root.a"]


def test_limits_are_set_changed_and_lifted(start):
    cluster = start(f"{{name: a, {LIMITS}}}")
    assert cluster.start.events("USERGROUP") == [
        "USERGROUP/SET/UG_USER_LIMIT ines root.a",
        "USERGROUP/SET/UG_GROUP_LIMIT optics root.a",
    ]
    assert cluster.given(configure(f"{{name: a, {LIMITS.replace('3', '4')}}}")).events() == [
        "USERGROUP/SET/UG_GROUP_LIMIT optics root.a"
    ]
    assert sorted(cluster.given(configure("{name: a}")).events()) == [
        "USERGROUP/REMOVE/UG_GROUP_LIMIT optics root.a",
        "USERGROUP/REMOVE/UG_USER_LIMIT ines root.a",
    ]


def test_usage_of_user_and_group_names_the_leaf_and_the_amount(start):
    cluster = start(root=LIMITS)
    assert cluster.given(node("n1"), app("a", groups=["optics"])).events("USERGROUP") == []
    usage = ["UG_GROUP_RESOURCE optics root.a", "UG_USER_RESOURCE ines root.a"]
    heard = cluster.given(ask("a-1", 2))
    assert heard.events("LINK") == ["USERGROUP/SET/UG_APP_LINK optics a"]
    assert sorted(heard.events("_RESOURCE")) == [f"USERGROUP/ADD/{what}" for what in usage]
    heard = cluster.given(ask("a-1", resource={"gpu": 1, "vcore": 3}))
    assert resources(heard.records("ADD/UG_USER")) == [{"vcore": 3}]
    assert resources(heard.records("REMOVE/UG_GROUP")) == [{"gpu": 1}]
    heard = cluster.given(remove_app("a"))
    assert sorted(heard.events("_RESOURCE")) == [f"USERGROUP/REMOVE/{what}" for what in usage]
    assert heard.events("LINK") == ["USERGROUP/REMOVE/UG_APP_LINK optics a"]


def test_hard_gang_fails_once_its_last_placeholder_is_gone(start):
    cluster = start()
    gang = app("a", placeholderAsk={"gpu": 2}, gangStyle="Hard", placeholderTimeout=60)
    cluster.given(node("n1", 1), gang, placeholder("a-p1"), placeholder("a-p2"), member("a-1"))
    assert sorted(cluster.exactly_after(60).events()) == [
        "APP/REMOVE/ALLOC_TIMEOUT a a-p1",
        "APP/REMOVE/REQUEST_TIMEOUT a a-1",
        "APP/REMOVE/REQUEST_TIMEOUT a a-p2",
        "APP/SET/APP_FAILING a",
    ]
    assert cluster.send(ask("a-2")).refusals == ["conflict"]
    assert cluster.given(release("a-p1")).events("APP/") == ["APP/SET/APP_FAILED a", "APP/REMOVE/DETAILS_NONE a"]


def test_soft_gang_resumes_and_is_accepted_again(start):
    cluster = start()
    cluster.given(node("n1", 1), app("a", placeholderAsk={"gpu": 2}, placeholderTimeout=0), placeholder("a-p1"))
    cluster.given(member("a-1"))
    assert cluster.exactly_after(900).events("SET") == ["APP/SET/APP_RESUMING a"]
    assert cluster.given(release("a-p1")).events("SET") == ["APP/SET/APP_ACCEPTED a", "APP/SET/APP_RUNNING a"]


def test_application_held_by_its_queues_count_hears_when_it_begins_and_ends(start):
    cluster = start("{name: a, maxapplications: 1, resources: {max: {gpu: 2}}}")
    heard = cluster.given(node("n1"), app("a"), app("a2"), ask("a-1"), ask("a2-1"), ask("a2-2", 3))
    assert (heard.events("APP/NONE"), heard.notices) == (["APP/NONE/APP_CANNOTRUN_QUEUE a2"], [])
    assert cluster.wait(60, ask("a2-3", 2)).events("NONE/") == []
    heard = cluster.given(release("a-1"))
    assert heard.events("APP/NONE") == ["APP/NONE/APP_RUNNABLE_QUEUE a2"]
    assert heard.events().index("APP/NONE/APP_RUNNABLE_QUEUE a2") < heard.events().index("APP/ADD/APP_ALLOC a2 a2-1")
    assert heard.notices == ["Application a2 does not fit into root.a queue"] * 2


def test_application_that_lost_its_whole_gang_is_told_of_a_count_at_its_next_ask(start):
    cluster = start("{name: a, maxapplications: 1}")
    cluster.given(node("n1"), app("a", placeholderTimeout=5), placeholder("a-1"))
    cluster.wait(6, release("a-1"))
    cluster.given(app("a2"), ask("a2-1"))
    assert cluster.given(ask("a-2")).events("APP/NONE") == ["APP/NONE/APP_CANNOTRUN_QUEUE a"]


def test_application_held_by_its_users_count_is_told_when_it_is_free_though_it_cannot_run(start):
    cluster = start(root="limits: [{users: ['*'], maxapplications: 1}]")
    heard = cluster.given(node("n1"), app("a"), app("b"), ask("a-1"), ask("b-1", 9))
    assert heard.events("APP/NONE") == ["APP/NONE/APP_CANNOTRUN_QUOTA b"]
    assert cluster.given(release("a-1")).events("APP/NONE") == ["APP/NONE/APP_RUNNABLE_QUOTA b"]


def test_notice_of_a_limit_comes_before_that_of_a_maximum_and_each_comes_once(start):
    cluster = start(f"{{name: a, resources: {{max: {{gpu: 3}}}}, {LIMITS}}}")
    cluster.given(node("n1"), app("a"), app("a2", user="omar"), ask("a-1", 2))
    assert cluster.given(ask("a-2", 2)).notices == ["Request 'a-2' exceeds the available user quota"]
    assert cluster.wait(60, ask("a2-1")).notices == []
    assert cluster.given(release("a-1"), ask("a2-1", 2)).notices == ["Application a does not fit into root.a queue"]
    assert cluster.wait(60, ask("a-3")).notices == []
    heard = cluster.given(release("a-3"), release("a2-1"))
    assert (heard.notices, cluster.running) == (["Request 'a-2' fits in the available user quota"], {"a-2": "n1"})


def test_each_of_several_equal_asks_gets_its_own_notice(start):
    cluster = start("{name: a, resources: {max: {gpu: 1}}}")
    assert len(cluster.given(node("n1"), app("a"), ask("a-1"), ask("a-2"), ask("a-3")).notices) == 2
    assert cluster.wait(5, ask("a-4")).events("REQUEST/NONE") == ["REQUEST/NONE/DETAILS_NONE a-4 a"]


def test_no_notice_for_a_full_cluster_or_for_what_is_cured_within_the_instant(start):
    cluster = start("{name: a, resources: {max: {gpu: 4}}}, {name: b}")
    assert cluster.given(node("n1"), app("a"), app("b"), ask("a-1", 4), ask("b-1", 9)).notices == []
    assert cluster.given(ask("a-2"), release("a-1")).notices == []


def test_notice_comes_when_the_last_matching_node_stops_matching(start):
    cluster = start()
    picky = ask("a-1", 9, nodeSelector={"zone": ["west"]})
    assert cluster.given(node("n1", attributes={"zone": "west"}, schedulable=False), app("a"), picky).notices == []
    assert cluster.given(on_node("UpdateNode", "n1", attributes={})).notices == [
        "Unschedulable request 'a-1': no node matches its selector"
    ]


def test_ask_kept_for_a_placeholder_gets_no_notice(start):
    cluster = start("{name: a, resources: {max: {gpu: 1}}}")
    heard = cluster.given(node("n1"), app("a"), placeholder("a-p1"), placeholder("a-p2"), member("a-1"))
    assert heard.events("REQUEST/NONE") == ["REQUEST/NONE/DETAILS_NONE a-p2 a"]
