"""What a valid file comes to."""

import pytest

from evenhand.config import load
from evenhand.config.filters import admits, passes
from evenhand.model.limits import DURATION_SECONDS_MAX
from evenhand.model.quantities import SECOND, Resource
from evenhand.model.settings import Filter, Limit, PartitionSettings, Rule, RuleStep, Template
from tests.config.builders import file_of, partition_with, queue_with


def warnings_of(keys):
    return load(file_of(f"{{name: a, {keys}}}")).warnings


def test_queues_are_depth_first_in_lower_case_and_know_their_kind():
    queues = partition_with("{name: B, queues: [{name: Z}, {name: y, parent: true}]}, {name: a, queues: []}").queues
    assert [(path, queue.leaf) for path, queue in queues.items()] == [
        ("root", False),
        ("root.b", False),
        ("root.b.z", True),
        ("root.b.y", False),
        ("root.a", True),
    ]


def test_root_is_put_above_several_queues_even_if_one_is_named_root():
    queues = load("partitions: [{queues: [{name: root, submitacl: '*'}, {name: a}]}]").partitions[0].queues
    assert list(queues) == ["root", "root.root", "root.a"]
    assert not queues["root"].submit_acl.everyone


@pytest.mark.parametrize("name", ["no", "2024", "010", "1e3", "0x1f", "1_000", "12:30", "2024-01-01", "true"])
def test_name_keeps_its_text(name):
    assert f"root.{name}" in load(f"partitions:\n- queues:\n  - name: {name}\n").partitions[0].queues


def test_numbers_are_read_as_typed():
    queue = queue_with("maxapplications: 010, resources: {max: {gpu: 010, vcore: 0.5, memory: 1.5Gi, tape: '7'}}")
    assert queue.max_applications == 10
    assert queue.max.stored == {"gpu": 10, "vcore": 500, "memory": 3 * 2**29, "tape": 7}


def test_only_zeros_are_dropped_whole_but_a_zero_among_others_stays():
    queue = queue_with("resources: {max: {gpu: 0, vcore: 8}, guaranteed: {vcore: 0}}")
    assert (queue.max, queue.guaranteed) == ({"gpu": 0, "vcore": 8}, {})
    assert queue_with("resources: {max: {gpu: 0}, guaranteed: {gpu: 2}}").max == {}


def test_partition_settings():
    assert partition_with("").settings == PartitionSettings()
    given = """
        preemption: {enabled: No, quotapreemptionenabled: ON},
        nodesortpolicy: {type: binpacking, resourceweights: {gpu: 3, vcore: .5, memory: 0}},
        placementrules: [{name: TAG, value: Team, create: true,
            filter: {type: Deny, groups: [a, b]}, parent: {name: user}}]
    """
    assert partition_with("", given).settings == PartitionSettings(
        rules=(Rule((RuleStep("tag", True, "team", Filter(True, (), ("a", "b"))), RuleStep("user"))),),
        preemption=False,
        quota_preemption=True,
        binpacking=True,
        weights={"gpu": 3, "vcore": 0.5, "memory": 0},
    )


def test_partition_limits_are_roots_with_one_for_each_name():
    partition = partition_with("", "limits: [{users: [ines], groups: [b, a], maxresources: {gpu: 2}}]")
    two = Resource.parse({"gpu": 2})
    assert partition.queues["root"].limits == (
        Limit("user", "ines", two),
        Limit("group", "b", two),
        Limit("group", "a", two),
    )


def test_template_is_compared_with_nothing_and_an_empty_one_is_none():
    queue = queue_with("resources: {max: {gpu: 1}}, childtemplate: {resources: {max: {gpu: 2}, guaranteed: {gpu: 3}}}")
    assert queue.template == Template(Resource.parse({"gpu": 2}), Resource.parse({"gpu": 3}))
    assert (
        queue_with("childtemplate: {properties: {}, maxapplications: 0, resources: {max: {gpu: 0}}}").template is None
    )


@pytest.mark.parametrize(
    ("name", "text", "field", "value"),
    [
        ("application.sort.policy", "fair", "sort_fair", True),
        ("application.sort.policy", "stateaware", "sort_fair", False),
        ("application.sort.priority", "DISABLED", "sort_by_priority", False),
        ("priority.policy", "Fence", "priority_fence", True),
        ("priority.offset", "-2147483648", "priority_offset", -(2**31)),
        ("priority.offset", "+010", "priority_offset", 10),
        ("preemption.policy", "Disabled", "preemption_policy", "disabled"),
        ("preemption.delay", "1h30m", "preemption_delay", 5400 * SECOND),
        ("preemption.delay", "1.5h", "preemption_delay", 5400 * SECOND),
        ("preemption.delay", "+.25s250ms1us1\u00b5s1ns", "preemption_delay", SECOND // 2 + 2001),
        ("preemption.minruntime", "90s", "min_runtime", 90 * SECOND),
        ("preemption.grace", "1000000h", "grace", DURATION_SECONDS_MAX * SECOND),
        ("preemption.overdue", "Release", "release_overdue", True),
        ("quota.preemption.delay", "1m", "quota_delay", 60 * SECOND),
        ("application.unschedasks.backoff.delay", "whatever", "grace", None),
    ],
)
def test_property(name, text, field, value):
    keys = f"properties: {{{name}: {text}}}"
    assert getattr(queue_with(keys).properties, field) == value
    assert queue_with(keys).properties.written == {name: text}
    assert warnings_of(keys) == ()


@pytest.mark.parametrize(
    ("name", "text", "field", "default"),
    [
        ("application.sort.policy", "Fair", "sort_fair", False),
        ("application.sort.priority", "off", "sort_by_priority", True),
        ("priority.policy", "wall", "priority_fence", False),
        ("priority.offset", "2147483648", "priority_offset", 0),
        ("priority.offset", "9" * 5000, "priority_offset", 0),
        ("preemption.policy", "never", "preemption_policy", "default"),
        *[("preemption.delay", bad, "preemption_delay", 30 * SECOND) for bad in ("10", "0s", "-5s", "1d", "''", "5 s")],
        ("preemption.grace", "9999999h", "grace", 300 * SECOND),
        ("preemption.minruntime", "9" * 5000 + "s", "min_runtime", 0),
        ("preemption.overdue", "kill", "release_overdue", False),
        ("quota.preemption.delay", "0.1ns", "quota_delay", 0),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_property_value_warns_and_sets_the_default_rather_than_inheriting(name, text, field, default):
    keys = f"properties: {{{name}: {text}}}"
    assert getattr(queue_with(keys).properties, field) == default
    (warning,) = warnings_of(keys)
    assert warning.startswith("line 1, queue root.a: bad value")
    assert name in warning


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ("resources: {max: {gpu: 0}}", "queue root.a: a max of only zeros limits nothing"),
        ("childtemplate: {resources: {max: {gpu: 0}}}", "childtemplate of queue root.a: a max of only zeros"),
        ("resources: {guaranteed: {cpu: 2}}", "cores are called 'vcore'"),
        ("limits: [{users: [ines], maxresources: {cpu: 2}}]", "cores are called 'vcore'"),
        ("properties: {preemption.dealy: 5s}", "unknown property 'preemption.dealy'; did you mean 'preemption.delay'?"),
        ("submitacl: 'ines, omar'", "the names after the space are groups"),
        ("adminacl: 'ines,*'", "only as a whole list"),
    ],
)
def test_doubtful_setting_warns(keys, warning):
    (found,) = warnings_of(keys)
    assert warning in found


@pytest.mark.parametrize(
    ("acl", "admitted"),
    [
        ("", ""),
        (" ", ""),
        ("*", "ines omar"),
        (" *", "ines omar"),
        ("nobody *", "ines omar"),
        ("* nothing", "ines omar"),
        ("ines", "ines"),
        ("Ines", ""),
        ("ines,omar ", "ines omar"),
        ("ines\\n", "ines"),
        ("optics", ""),
        (" optics", "omar"),
        (" ines", ""),
        ("ines acoustics,optics", "ines omar"),
        ("ines,*", "ines"),
    ],
)
def test_acl(acl, admitted):
    parsed = queue_with(f'submitacl: "{acl}"').submit_acl
    people = {"ines": ["staff"], "omar": ["staff", "optics"]}
    assert [user for user, groups in people.items() if admits(parsed, user, groups)] == admitted.split()


@pytest.mark.parametrize(
    ("users", "groups", "matches"),
    [
        ((), (), True),
        (("ines.k",), (), True),
        (("ines",), (), False),
        (("i.es.k",), (), False),  # A dot alone makes no expression.
        (("n[a-e]s",), (), True),
        (("^nes",), (), False),
        (("^ines", "omar"), (), False),  # In a longer list each is a name.
        (("omar",), ("^lab-[0-9]+$",), True),
        ((), ("optics", "staff"), True),
        ((), ("Staff",), False),
    ],
)
def test_filter(users, groups, matches):
    assert passes(Filter(False, users, groups), "ines.k", ["staff", "lab-7"]) is matches
    assert passes(Filter(True, users, groups), "ines.k", ["staff", "lab-7"]) is not matches


def test_expression_that_would_backtrack_for_ever_is_answered():
    assert not passes(Filter(users=("^(a+)+$",)), "a" * 500 + "b", [])
