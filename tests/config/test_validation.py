"""Each rule of validation: a file that just fails it, and one that just passes."""

import pytest

from tests.config.builders import file_of, partition_with, refusal


def nested(*levels):
    """The queues a, a.b, a.b.c with these keys."""
    text = ""
    for name, keys in reversed(list(zip("abc", levels, strict=False))):
        text = f"{{name: {name}, queues: [{text}], {keys}}}"
    return text


def limits(*entries):
    return f"limits: [{', '.join(f'{{{entry}}}' for entry in entries)}]"


def guaranteed(amounts):
    return f"resources: {{guaranteed: {{{amounts}}}}}"


def at_most(amounts):
    return f"resources: {{max: {{{amounts}}}}}"


def two_children(own, amount):
    child = guaranteed(f"gpu: {amount}")
    return f"{{name: a, queues: [{{name: x, {child}}}, {{name: y, queues: [{{name: z, {child}}}]}}], {own}}}"


def ines(keys):
    return limits(f"users: [ines], {keys}")


def anyone(keys):
    return limits(f"users: ['*'], {keys}")


# `N` is replaced by the highest number that is valid, and then by the next.
BOUNDARIES = {
    "guarantee within own max": (nested("resources: {max: {gpu: 4}, guaranteed: {gpu: N}}"), "its guarantee has gpu 5"),
    "max within a grandparent's": (nested(at_most("gpu: 4"), at_most("vcore: 1"), at_most("gpu: N")), "max of root.a"),
    "guarantee within an ancestor's max": (nested(at_most("gpu: 4"), "", guaranteed("gpu: N")), "max of root.a"),
    "sum within guarantee": (two_children(guaranteed("gpu: 9"), "N"), "has gpu 10, above the 9 of its own guarantee"),
    "sum within max": (two_children(at_most("gpu: 9"), "N"), "has gpu 10, above the 9 of the max of root.a"),
    "zero guarantee stands for the children's": (
        nested(guaranteed("gpu: 4"), guaranteed("gpu: 0"), guaranteed("gpu: N")),
        "queue root.a: the sum",
    ),
    "count within the parent's": (nested("maxapplications: 4", "maxapplications: N"), "parent's 4"),
    "limit within own max": (nested(f"{at_most('gpu: 4')}, {ines('maxresources: {gpu: N}')}"), "of its own max"),
    "limit within own count": (nested(f"maxapplications: 4, {ines('maxapplications: N')}"), "queue's own 4"),
    "limit within the lowest so far": (
        nested(ines("maxresources: {gpu: 4}"), ines("maxresources: {vcore: 1}"), ines("maxresources: {gpu: N}")),
        "above the 4 of the limit of user 'ines' on root.a",
    ),
    "limit within the wildcard above": (
        nested(anyone("maxresources: {gpu: 4}"), "", ines("maxresources: {gpu: N}")),
        "user '*' on root.a",
    ),
    "wildcard within the wildcard above": (
        nested(anyone("maxapplications: 4"), anyone("maxapplications: N")),
        "no higher than the 4",
    ),
    "named above wins over the wildcard": (
        nested(
            limits("users: [ines], maxapplications: 4", "users: ['*'], maxapplications: 1"), ines("maxapplications: N")
        ),
        "user 'ines' on root.a",
    ),
    "group within the wildcard above": (
        nested(limits("groups: [x, '*'], maxresources: {gpu: 4}"), limits("groups: [y], maxresources: {gpu: N}")),
        "group '*' on root.a",
    ),
}


@pytest.mark.parametrize(("queues", "cause"), BOUNDARIES.values(), ids=BOUNDARIES)
def test_boundary(queues, cause):
    assert "root.a" in partition_with(queues.replace("N", "4")).queues
    assert cause in str(refusal(file_of(queues.replace("N", "5"))))


@pytest.mark.parametrize(
    "queues",
    [
        nested(at_most("gpu: 4"), ines("maxresources: {gpu: 5}")),
        nested(ines("maxresources: {gpu: 4}"), limits("groups: [ines], maxresources: {gpu: 5}")),
        nested(guaranteed("gpu: 4"), guaranteed("vcore: 1"), guaranteed("gpu: 5")),
        nested(limits("users: ['*'], maxapplications: 1", "groups: [x], maxapplications: 1")),
        nested(limits("users: ['svc$', 'a@b.c', Ines, ines], maxapplications: 1")),
        f"{nested(ines('maxapplications: 1'))}, {{name: d, {ines('maxapplications: 2')}}}",
    ],
)
def test_what_is_not_compared_loads(queues):
    assert "root.a" in partition_with(queues).queues


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("parent: 'true'", "parent must be true or false, without quotes"),
        ("parent: 1", "parent must be true or false, not '1'"),
        ("maxapplications: '3'", "without quotes"),
        ("maxapplications: -1", "not negative"),
        ("maxapplications: 2.5", "a whole number"),
        ("maxapplications: [1]", "not a list"),
        ("queues: {name: b}", "queues must be a list, not a mapping"),
        ("queues: [b]", "must be a mapping, not 'b'"),
        ("queues: [{parent: true}]", "one of its queues has no name"),
        ("queues: [{nmae: b}]", "did you mean 'name'?"),
        ("queues: [{name: [b]}]", "name must be a text"),
        ("queues: [{name: ''}]", "not a valid queue name"),
        ('queues: [{name: "b\\n"}]', "not a valid queue name"),
        ("limit: ", "did you mean 'limits'?"),
        ("resources: {maximum: {gpu: 1}}", "did you mean 'max'?"),
        ("resources: {max: 4}", "max must be a mapping"),
        ("resources: {max: {gpu: [1]}}", "the amount of gpu must be a text"),
        ("resources: {max: {gpu: 1, gpu: 2}}", "the key 'gpu' is repeated"),
        ("resources: {max: {'': 1}}", "not a resource type"),
        *[(at_most(f"memory: {bad}"), "max: memory:") for bad in ("1e3", "+1", "1_000", "1K", "''", "8Ei", "0x10")],
        ("properties: {a: {b: c}}", "must be a text"),
        ("properties: [a]", "properties must be a mapping"),
        ("childtemplate: {submitacl: '*'}", "childtemplate of queue root.a: unknown key 'submitacl'"),
        ("submitacl: 'ines  optics'", "more than one space"),
        ("submitacl: ' optics '", "more than one space"),
        ("adminacl: [ines]", "adminacl must be a text"),
        (limits("users: ines, maxapplications: 1"), "users must be a list"),
        (limits("groups: ['a@b'], maxapplications: 1"), "not a valid group name"),
        (limits("groups: [a, '*', b], maxapplications: 1"), "follows the group '*'"),
        (limits("groups: [a, a], maxapplications: 1"), "the group 'a' has two limits"),
        (f"{ines('maxapplications: 2')}, queues: [{{name: b, {ines('maxresources: {gpu: 1}')}}}]", "must set maxappl"),
    ],
)
def test_mistake_in_a_queue(keys, cause):
    found = str(refusal(file_of(f"{{name: a, {keys}}}")))
    assert "queue root.a" in found
    assert cause in found


@pytest.mark.parametrize(
    ("partition", "cause"),
    [
        ("queues: [{name: Root}]", "must be spelt 'root'"),
        ("queues: [{name: root, resources: {max: {}}}]", "root must not have max"),
        ("queues: [{name: root, resources: {guaranteed: {gpu: 0}}}]", "root must not have guaranteed"),
        ("queues: ", "the key 'queues' is missing"),
        ("queues: [], nodesortpolicy: {type: Fair}", "did you mean 'fair'?"),
        *[
            (f"queues: [], nodesortpolicy: {{resourceweights: {{gpu: {bad}}}}}", "the weight of gpu must be a number")
            for bad in ("-1", "'1'", ".inf", ".nan", "nan", "1e999", "heavy")
        ],
        ("queues: [], preemption: true", "preemption must be a mapping"),
        ("queues: [], usergroupresolver: {kind: os}", "unknown key 'kind'"),
        ("queues: [], limits: [{groups: ['*'], maxapplications: 1}]", "needs a limit for a named group"),
        ("queues: []}, {name: DEFAULT, queues: []", "two partitions are named 'default'"),
    ],
)
def test_mistake_in_a_partition(partition, cause):
    assert cause in str(refusal(f"partitions: [{{{partition}}}]"))


TREE = "{name: leaf}, {name: marked, parent: true}, {name: Unmarked, queues: [{name: child}]}, {name: rooted}"


@pytest.mark.parametrize(
    "rule",
    [
        "name: fixed, value: ROOT.Leaf",
        "name: fixed, value: rooted",
        "name: fixed, value: unmarked.child",
        "name: fixed, value: unmarked",
        "name: fixed, value: marked.x.y, create: true",
        "name: fixed, value: child, parent: {name: fixed, value: unmarked}",
        "name: fixed, value: missing, parent: {name: user}",
        "name: user, parent: {name: fixed, value: root}",
        "name: user, create: true, parent: {name: fixed, value: missing}",
        "name: user, filter: {users: ['not checked', '(']}",
        "name: user, filter: {type: '', users: ['svc$'], groups: ['\\pL+']}",
    ],
)
def test_valid_rule(rule):
    assert len(partition_with(TREE, f"placementrules: [{{{rule}}}]").settings.rules) == 1


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("create: true", "a rule needs a name"),
        ("name: provded", "did you mean 'provided'?"),
        ("name: fixed", "a fixed rule needs a value"),
        ("name: fixed, value: a..b, create: true", "not a valid queue path"),
        ("name: fixed, value: root", "is a parent"),
        ("name: fixed, value: leaf.x, create: true", "beneath the leaf root.leaf"),
        ("name: fixed, value: root.leaf, parent: {name: user}", "cannot have a parent rule"),
        ("name: user, parent: {name: fixed, value: unmarked}", "must then say 'parent: true'"),
        ("name: user, parent: {name: fixed, value: missing, create: true}", "does not exist"),
        ("name: user, parent: {name: tag}", "a tag rule needs a value"),
        ("name: user, parent: {name: user, filter: {type: only}}", "unknown filter type"),
        ("name: user, filter: {users: ['9lives']}", "neither a user name nor a regular expression"),
        ("name: user, filter: {groups: ['a@b']}", "neither a group name nor a regular expression"),
        ("name: user, filter: {users: ['*']}", "not a valid regular expression"),
        ("name: user, filter: {users: ['(a)\\1']}", "not a valid regular expression"),
        ("name: user, filter: {users: ['(?!a)']}", "not a valid regular expression"),
    ],
)
def test_invalid_rule(rule, cause, capfd):
    found = str(refusal(file_of(TREE, f"placementrules: [{{name: provided}}, {{{rule}}}]")))
    assert found.startswith("line 1, placement rule 2: ")
    assert cause in found
    assert capfd.readouterr().err == ""  # RE2 would log.
