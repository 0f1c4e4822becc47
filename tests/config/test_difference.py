from evenhand.config.difference import Change, Setting, difference
from tests.config.builders import partition_with


def settings_changed(old, new):
    (change,) = difference(partition_with(f"{{name: a, {old}}}"), partition_with(f"{{name: a, {new}}}"))
    return {setting.name: (setting.before, setting.after) for setting in change.settings}


def test_another_spelling_of_the_same_is_no_change():
    old = partition_with("{name: a, submitacl: 'ines,omar', resources: {max: {vcore: 2, memory: 1Gi}}}, {name: b}")
    new = partition_with(
        "{name: b}, {name: A, submitacl: 'omar,ines', resources: {max: {memory: 1024Mi, vcore: 2000m}}}"
    )
    assert difference(old, new) == []


def test_queues_are_added_and_removed():
    old = partition_with("{name: a}, {name: b}")
    new = partition_with("{name: a, queues: [{name: c, maxapplications: 2}]}")
    assert difference(old, new) == [
        Change("root.a", "changed", (Setting("parent", None, "true"),)),
        Change("root.a.c", "added", (Setting("maxapplications", None, "2"),)),
        Change("root.b", "removed", ()),
    ]


def test_amounts_are_exact():
    old = "resources: {max: {memory: 64Gi, vcore: 2, gpu: 0, disk: 2T}}"
    new = f"resources: {{max: {{memory: {64 * 2**30 + 1}, vcore: 2.001}}, guaranteed: {{gpu: 1024}}}}"
    assert settings_changed(old, new) == {
        "guaranteed.gpu": (None, "1024"),
        "max.disk": ("2T", None),
        "max.gpu": ("0", None),
        "max.memory": ("64Gi", "68719476737"),
        "max.vcore": ("2", "2001m"),
    }


def test_access_limits_properties_and_templates():
    old = "submitacl: '*', limits: [{groups: [x, y], maxapplications: 2}], properties: {preemption.delay: 5s}"
    new = """adminacl: 'ines optics', childtemplate: {maxapplications: 1},
        limits: [{groups: [y], maxapplications: 2}, {groups: [x], maxresources: {gpu: 4}, maxapplications: 2}]"""
    assert settings_changed(old, new) == {
        "submitacl": ("*", None),
        "adminacl": (None, "users ines; groups optics"),
        "limit of group x": ("2 applications", "gpu 4, 2 applications"),
        "order of group limits": ("x, y", "y, x"),
        "childtemplate.maxapplications": (None, "1"),
        "properties.preemption.delay": ("5s", None),
    }


def test_partition_settings():
    new = """preemption: {enabled: false}, nodesortpolicy: {type: binpacking, resourceweights: {gpu: 2}},
        placementrules: [{name: user, create: true,
            filter: {type: deny, users: [guest]}, parent: {name: tag, value: t}}]"""
    (change,) = difference(partition_with(""), partition_with("", new))
    assert change.queue is None
    assert change.settings == (
        Setting("placement rule 1", None, "user (create) except for users guest, under tag t"),
        Setting("preemption.enabled", "true", "false"),
        Setting("nodesortpolicy.type", "fair", "binpacking"),
        Setting("nodesortpolicy.resourceweights.gpu", None, "2"),
    )
