"""Each way of waiting, of not preempting, and of ending."""

import random
from itertools import pairwise
from typing import get_args

import pytest

from evenhand.audit import questions as q
from evenhand.audit.answers import NoPreemption, Reason
from evenhand.engine import Engine, State
from evenhand.model.commands import Delivery
from evenhand.model.quantities import SECOND
from tests.audit.scripts import (
    OWN,
    app,
    ask,
    configure,
    drain,
    gang,
    lines,
    node,
    queue,
    release,
    remove_app,
    remove_node,
    takeover,
    update,
)

YUNIKORN = configure(queue("default"))  # Without a configuration, Evenhand's own rules hold.


def crowded(*queues, path="a"):
    """`first` runs 3 of 16 cores, and another application of the same user and group asks for 2."""
    both = (app(name, path, groups=["staff"]) for name in ("first", "x"))
    return [configure(*queues), node("n1", 16), *both, ask("first", "f", 3), ask("x", "k", 2, at=1)]


def limited(**limit):
    return crowded(queue("a", limits=[limit]))


def placeholders(*sizes, **settings):
    asks = [ask("x", f"p{number}", size, placeholder=True, taskGroup="g") for number, size in enumerate(sizes)]
    return [YUNIKORN, node("n1", 4), app("x", **settings), *asks]


# The script, in which `k` still waits at the end; its reason and subject; and what the sentence must say.
WAITS = {
    "queue maximum": (
        crowded(queue("org", queue("a"), max=4), path="org.a"),
        ("QUEUE_MAX", "root.org"),
        "The maximum of root.org is 4 cores, with 3 cores in use; the ask needs 2 cores. "
        "The room is held by first (3 cores in root.org.a).",
    ),
    "maximum held by a claim": (
        [
            configure(queue("a", guaranteed=4, max=4), queue("b")),
            *takeover()[1:-1],
            ask("owner", "first", 4),
            release("borrower", "new", at=45),
            node("n2", 3),
            ask("owner", "k", 3),
        ],
        ("QUEUE_MAX", "root.a"),
        "is 4 cores, with 0 cores in use and more held for asks that wait for their victims",
    ),
    "user limit": (
        limited(users=["*"], maxresources={"vcore": 4}),
        ("USER_LIMIT", "root.a"),
        "The limit of the user alice on root.a is 4 cores, with 3 cores in use",
    ),
    "group limit": (
        limited(groups=["staff"], maxresources={"vcore": 4}),
        ("GROUP_LIMIT", "root.a"),
        "The limit of the group staff on root.a is 4 cores, with 3 cores in use",
    ),
    "queue count": (
        crowded(queue("a", maxapplications=1)),
        ("QUEUE_APPLICATIONS", "root.a"),
        "root.a may run 1 application at once, and has no place left. The room is held by first",
    ),
    "user count": (
        limited(users=["alice"], maxapplications=1),
        ("USER_APPLICATIONS", "root.a"),
        "the user alice may run 1 application",
    ),
    "group count": (
        limited(groups=["staff"], maxapplications=1),
        ("GROUP_APPLICATIONS", "root.a"),
        "the group staff may run 1 application",
    ),
    "no nodes": ([app("x"), ask("x", "k", 1)], ("NO_SUITABLE_NODE", None), "No node is registered."),
    "lapsed lease": (
        [node("n1", 4, lease=60), app("x"), ask("x", "k", 1, at=61)],
        ("NO_SUITABLE_NODE", None),
        "Of 1 node: 1 with a lapsed lease.",
    ),
    "full cluster": (
        [node("n1", 4), app("x"), ask("x", "big", 4), ask("x", "k", 1)],
        ("NO_ROOM", None),
        "No node has room for 1 core. Of 1 node: 1 short of vcore. The room is held by x (4 cores in root.default).",
    ),
    "overfull node": (
        [YUNIKORN, node("n1", 4), node("n2", 4), app("x"), ask("x", "adopted", 7, nodeID="n1"), ask("x", "k", 2)],
        ("NO_ROOM", None),
        "1 with room, but overfull nodes leave the cluster as a whole none",
    ),
    "room held for a swap": (
        [
            *placeholders(),
            ask("x", "p", 4, placeholder=True, taskGroup="g"),
            node("n2", 4, attributes={"zone": "b"}, at=1),
            ask("x", "real", 3, taskGroup="g", nodeSelector={"zone": ["b"]}),
            ask("x", "k", 2, at=2),
        ],
        ("NO_ROOM", None),
        "1 with room that is held for other asks' claims or swaps",
    ),
    "occupied by others": (
        [YUNIKORN, node("n1", 4), update("n1", occupied={"vcore": 3}), app("x"), ask("x", "k", 2)],
        ("NO_ROOM", None),
        "1 short of vcore.",
    ),
    "node reserved for another ask": (
        [
            YUNIKORN,
            node("n1", 4),
            node("n2", 4, schedulable=False),
            app("x"),
            ask("x", "r", 2),
            ask("x", "big", 4),
            ask("x", "k", 1, at=5),
        ],
        ("NO_ROOM", None),
        "1 reserved for other asks",
    ),
    "required node missing": (
        [node("n1", 4), app("x"), ask("x", "k", 1, requiredNode="n2")],
        ("REQUIRED_NODE_UNSUITABLE", "n2"),
        "It requires the node n2, which is not registered.",
    ),
    "required node too small": (
        [node("n1", 4), node("n2", 1), app("x"), ask("x", "k", 2, requiredNode="n2")],
        ("REQUIRED_NODE_UNSUITABLE", "n2"),
        "too small even when empty: its capacity is 1 core, and the ask needs 2 cores.",
    ),
    "required node full": (
        [node("n1", 4), app("x"), ask("x", "own", 3), ask("x", "k", 2, requiredNode="n1", at=1)],
        ("REQUIRED_NODE_FULL", "n1"),
        "short of vcore: it has 1 core free, and the ask needs 2 cores.",
    ),
    "gang incomplete": (
        [*placeholders(3, 3, placeholderAsk={"vcore": 6}), ask("x", "k", 3, taskGroup="g")],
        ("GANG_INCOMPLETE", None),
        "1 placeholder placed, holding 3 cores of the 6 cores that it needs, and 1 waiting.",
    ),
    "no placeholder ready": (
        [*placeholders(2), ask("x", "first", 2, taskGroup="g", at=1), ask("x", "k", 2, taskGroup="g")],
        ("NO_PLACEHOLDER_READY", None),
        "the task group 'g', and none is ready: 0 waiting, 1 ending.",
    ),
    "no node for the swap": (
        [*placeholders(2), ask("x", "k", 2, taskGroup="g", nodeSelector={"zone": ["b"]}, at=1)],
        ("NO_NODE_FOR_SWAP", None),
        "1 not matching its selector",
    ),
    "swap": (
        [*placeholders(2), ask("x", "k", 2, taskGroup="g", at=1)],
        ("PLACEHOLDER_LEAVING", "n1"),
        "It replaces the placeholder p0, and starts on n1",
    ),
    "claim": (takeover(), ("VICTIMS_LEAVING", "n1"), "waits for 1 victim to stop: new (root.b)."),
    "claim of a gang": (
        [*takeover(properties=OWN)[:-1], gang("owner", "k", 1, 1)],
        ("VICTIMS_LEAVING", "n1"),
        "It has claimed n1, and waits for 1 victim to stop",
    ),
    "held": ([node("n1", 4), app("x"), ask("x", "k", 1, held=True)], ("HELD", None), "until an UpdateAsk lets it go"),
    "after": (
        [node("n1", 4), app("x"), ask("x", "a", 1, runFor=5), gang("x", "b", 1), ask("x", "k", 1, after=["a", "b"])],
        ("DEPENDENCY", None),
        "It runs after b, which has yet to succeed.",
    ),
    "last attempt leaving": (
        [node("n1", 4), node("n2", 4), app("x"), gang("x", "k", 4, 4, requeue=1), remove_node("n1", at=5)],
        ("GANG_LEAVING", None),
        "It waits until all of the last attempt has stopped: k-1.",
    ),
    "gang without room": (
        [node("n1", 4), node("n2", 4), app("x"), ask("x", "old", 3), gang("x", "k", 1, 2, 2, 2)],
        ("NO_ROOM", None),
        "Its 4 members must start together. For k-1, which needs 2 cores, of 2 nodes: 1 short of vcore, 1 with room",
    ),
    "gang that never fits": (
        [node("n1", 4), node("n2", 4), app("x"), gang("x", "k", 1, 1, 1, onePerNode=True)],
        ("NEVER_FITS", None),
        "it can never fit: the nodes that suit it would not hold all 3 even if they were empty.",
    ),
    "gang over a maximum": (
        [configure(queue("a", max=3), properties=OWN), node("n1", 4), app("x", "a"), gang("x", "k", 2, 2)],
        ("QUEUE_MAX", "root.a"),
        "the gang needs 4 cores. As things stand it can never fit",
    ),
    "placeholders missing": (
        [node("n1", 4), app("x", placeholderAsk={"vcore": 4}), ask("x", "k", 1, placeholder=True, taskGroup="g")],
        ("PLACEHOLDERS_MISSING", None),
        "placeholderAsk of 4 cores. Those that wait are 1 core.",
    ),
    "taint, drain and device size": (
        [
            node("n1", {"gpu": 8}, taints=["spot"]),
            node("n2", {"gpu": 8}),
            drain("n2"),
            node("n3", {"gpu": 8}, devices={"gpu": 4}),
            app("x"),
            ask("x", "k", {"gpu": 3}),
        ],
        ("NO_SUITABLE_NODE", None),
        "1 with a taint that it does not tolerate, 1 drained, 1 with devices of which it is neither a part nor a whole",
    ),
    "split devices": (
        [
            node("n1", {"gpu": 8}, devices={"gpu": 2}),
            app("x"),
            *(ask("x", key, {"gpu": 3}) for key in "ab"),
            ask("x", "k", {"gpu": 2}),
        ],
        ("NO_ROOM", None),
        "1 with room that is split among devices",
    ),
    "drain ahead": (
        [node("n1", 4), drain("n1", evictAfter=500), app("x"), ask("x", "k", 1, timeLimit=600)],
        ("NO_ROOM", None),
        "1 about to be drained, before its time limit would end",
    ),
}

# The script, in which `k` does not preempt; the code; and what the sentence must say.
RESTRAINTS = {
    "delay": (
        takeover(owner={"properties": {"preemption.delay": "2m"}}),
        "DELAY",
        "for another 30s: preemption.delay is 2m",
    ),
    "delay from creationTime": (
        takeover(properties={"preemption.delay": "2m"}, asking={"tags": {"creationTime": "5"}}),
        "DELAY",
        "for another 25s",
    ),
    "inherited delay": (takeover(properties={"preemption.delay": "2m"}), "DELAY", "preemption.delay is 2m"),
    "disabled": (takeover(preemption={"enabled": False}), "DISABLED", "disabled on the partition"),
    "opted out": (takeover(asking={"allowPreemptOther": False}), "NOT_ALLOWED", "allowPreemptOther"),
    "not eligible": (limited(users=["*"], maxresources={"vcore": 4}), "NOT_ELIGIBLE", "cannot remove this obstacle"),
    "no guarantee": (takeover(owner={"guaranteed": None}), "NO_GUARANTEE", "neither root.a nor a queue above it"),
    "over guarantee": (takeover(owner={"guaranteed": 1}), "OVER_GUARANTEE", "root.a past its guarantee of 1 core"),
    "own maximum": (
        [
            *takeover(owner={"guaranteed": {"gpu": 1}, "max": 2})[:-1],
            node("n2", {"vcore": 8, "gpu": 1}),
            ask("owner", "r", 2),
            ask("owner", "k", {"vcore": 1, "gpu": 1}),
        ],
        "OWN_MAXIMUM",
        "maximum of root.a",
    ),
    "victims within guarantee": (
        takeover(victim={"guaranteed": 4}),
        "NO_VICTIMS",
        "2 in queues within their guarantee",
    ),
    "victims too large to spare": (
        takeover(victim={"guaranteed": 3}),
        "NO_VICTIMS",
        "2 whose loss would take their queue below its guarantee",
    ),
    "node claimed by another ask": (
        [
            *takeover(owner={"guaranteed": 4}, victim={"guaranteed": None})[:-1],
            ask("owner", "first", 2),
            ask("owner", "k", 2),
        ],
        "NO_VICTIMS",
        "1 on nodes that other asks have claimed",
    ),
    "guarantee claimed by another ask": (
        [*takeover()[:-1], ask("owner", "first", 2), ask("owner", "k", 1)],
        "OVER_GUARANTEE",
        "past its guarantee of 2 cores, with 2 cores in use or claimed",
    ),
    "victims protected": (
        takeover(victim={"properties": {"preemption.policy": "disabled"}}),
        "NO_VICTIMS",
        "2 in queues with preemption disabled",
    ),
    "fence": (
        takeover(owner={"properties": {"preemption.policy": "fence"}}),
        "NO_VICTIMS",
        "2 outside the fence of root.a",
    ),
    "victims too young": (
        takeover(victim={"properties": {"preemption.minruntime": "1h"}}),
        "NO_VICTIMS",
        "2 younger than preemption.minruntime",
    ),
    "victims rank higher": (
        takeover(victim={"properties": {"priority.offset": "1"}}),
        "NO_VICTIMS",
        "2 of higher priority",
    ),
    "victims within guarantee, by our rules": (
        takeover(victim={"guaranteed": 4}, properties=OWN),
        "NO_VICTIMS",
        "Of 2 jobs where it could run: 2 in queues within their guarantee.",
    ),
    "too few victims": (
        [*takeover(owner={"guaranteed": 4}, victim={"guaranteed": 2}, properties=OWN)[:-1], ask("owner", "k", 4)],
        "NO_VICTIMS",
        "It could take old and new, but that would not let it start.",
    ),
    "gang over guarantee": (
        [*takeover(properties=OWN)[:-1], gang("owner", "k", 2, 2)],
        "OVER_GUARANTEE",
        "root.a past its guarantee of 2 cores",
    ),
    "required node": (WAITS["required node full"][0], "NO_VICTIMS", "1 of its own application"),
    "rounds used": (
        [
            configure(queue("a", guaranteed=2), queue("b"), properties={"preemption.grace": "5s"}),
            *(node(f"n{number}", 2) for number in range(4)),
            app("borrower", "b"),
            *(ask("borrower", f"v{number}", 2) for number in range(4)),
            app("owner", "a"),
            ask("owner", "k", 2, at=1),
            update("n2", schedulable=False, at=60),
        ],
        "ROUNDS_USED",
        "used all 3 of its rounds",
    ),
}

RUNS = [node("n1", 4), app("x"), ask("x", "k", 2)]
# The script, the ending's code, and what its last two steps must say.
ENDINGS = {
    "finished": ([*RUNS, release("x", "k", exitCode=0, at=5)], "FINISHED", "with exit code 0. It had run for 5s."),
    "failed": ([*RUNS, release("x", "k", exitCode=137, message="OOM", at=5)], "FAILED", 'with exit code 137 ("OOM")'),
    "released": ([*RUNS, release("x", "k", actor="bob", at=5)], "RELEASED", "It was released by bob."),
    "withdrawn": ([*RUNS[1:], release("x", "k", actor="bob", at=5)], "CANCELLED", "withdrawn by bob. It never ran."),
    "stopped": ([*RUNS, release("x", "k", graceful=True, actor="bob", at=5)], "CANCELLED", "asked to stop by bob."),
    "application removed": ([*RUNS, remove_app("x", actor="bob", at=5)], "CANCELLED", "application was removed by bob"),
    "node removed": ([*RUNS, remove_node("n1", actor="bob", at=5)], "NODE_LOST", "Its node n1 was removed by bob"),
    "lease expired": ([node("n1", 4, lease=10), *RUNS[1:]], "NODE_LOST", "n1 stopped renewing its lease"),
    "preempted for a guarantee": (
        [configure(queue("default"), queue("a", guaranteed=4)), *RUNS, app("y", "a"), ask("y", "big", 4, at=1)],
        "PREEMPTED",
        "It was preempted for big of y: root.a used 0 cores against a guarantee of 4 cores, "
        "while root.default used 2 cores with no guarantee of its own. It was given 5m to stop.",
    ),
    "preempted for a required node": (
        [*RUNS, app("y"), ask("y", "big", 4, requiredNode="n1", at=1)],
        "PREEMPTED",
        "which requires the node n1",
    ),
    "replaced": (
        [*placeholders(), ask("x", "k", 2, placeholder=True, taskGroup="g"), ask("x", "real", 2, taskGroup="g", at=1)],
        "REPLACED",
        "came to replace it",
    ),
    "too small": (
        [*placeholders(), ask("x", "k", 2, placeholder=True, taskGroup="g"), ask("x", "real", 3, taskGroup="g", at=1)],
        "TIMED_OUT",
        "smaller than the real ask",
    ),
    "gang timeout": (
        [*placeholders(3, placeholderTimeout=20), ask("x", "k", 3, placeholder=True, taskGroup="g")],
        "TIMED_OUT",
        "placeholderTimeout ran out",
    ),
    "left over": (
        [*placeholders(), ask("x", "k", 2, placeholder=True, taskGroup="g"), ask("x", "real", 1, runFor=1)],
        "TIMED_OUT",
        "completed without using it",
    ),
    "time limit": ([*RUNS[:2], ask("x", "k", 2, timeLimit=90)], "TIMED_OUT", "It reached its time limit of 1m 30s."),
    "member failed": (
        [*RUNS[:2], gang("x", "k", 1, 1), release("x", "k-0", exitCode=3, at=5)],
        "FAILED",
        "k-0 of its gang failed with exit code 3",
    ),
    "last member failed": (
        [*RUNS[:2], gang("x", "k", 1, 1), release("x", "k-0", at=2), release("x", "k-1", exitCode=3, at=5)],
        "FAILED",
        "with exit code 3. It had run for 5s.",
    ),
    "member lost its node": (
        [*RUNS[:2], node("n2", 4), gang("x", "k", 4, 4), remove_node("n2", at=5)],
        "NODE_LOST",
        "of its gang lost its node, n2",
    ),
    "gang withdrawn": ([app("x"), gang("x", "k", 1, 1), release("x", "k-1", at=5)], "CANCELLED", "It never ran."),
    "dependency failed": (
        [*RUNS[:2], ask("x", "a", 1), ask("x", "k", 1, after=["a"]), release("x", "a", exitCode=1, at=5)],
        "DEPENDENCY_FAILED",
        "It was to run after a, which did not succeed. It never ran.",
    ),
    "evicted": (
        [*RUNS, drain("n1", evictAfter=5, reason="fans", at=1)],
        "EVICTED",
        "Evicted by the drain of node n1: fans.",
    ),
    "preempted within its queue": (
        [
            configure(queue("default"), properties=OWN | {"preemption.withinqueue": "lowerpriority"}),
            *RUNS,
            ask("x", "urgent", 4, priority=1, at=1),
        ],
        "PREEMPTED",
        "for urgent of x, which has a higher priority in the same queue",
    ),
}


def steps(run, key="k", **more):
    return run.answer(q.Why(key, **more)).lives[-1].steps


def last_wait(run, **more):
    return [step for step in steps(run, **more) if step.waiting][-1]


def test_every_code_has_a_case():
    assert {reason for _, (reason, _), _ in WAITS.values()} | {"BACKLOG"} == set(get_args(Reason))
    assert {code for _, code, _ in RESTRAINTS.values()} == set(get_args(NoPreemption))


@pytest.mark.parametrize(("script", "reason", "text"), WAITS.values(), ids=WAITS)
def test_each_way_of_waiting_is_explained(history, script, reason, text):
    run = history.play(script, confirm_after=None)
    step = last_wait(run)
    assert (step.code, step.waiting.subject, step.until_nano) == (*reason, None)
    assert text in step.text
    assert run.answer(q.Why("k")).lives[-1].ask.reason == step.code


@pytest.mark.parametrize(("script", "code", "text"), RESTRAINTS.values(), ids=RESTRAINTS)
def test_each_reason_not_to_preempt_is_explained(history, script, code, text):
    waiting = last_wait(history.play(script, confirm_after=None)).waiting
    assert waiting.no_preemption == code
    assert text in waiting.no_preemption_text


@pytest.mark.parametrize(("script", "code", "text"), ENDINGS.values(), ids=ENDINGS)
def test_each_ending_is_explained(history, script, code, text):
    *_, before, end = steps(history.play(script))
    assert end.code == code
    assert text in f"{before.text} {end.text}"


def test_an_ask_behind_a_batch_that_was_cut_short_waits_for_the_backlog(history):
    script = lines([node("n1", 4), app("x"), ask("x", "first", 1), ask("x", "k", 1)], "default")
    engine = Engine(State())
    cut_short = engine.step(SECOND, [Delivery(line.command) for line in script], decisions_max=1)
    run = history.record("backlog", [cut_short, engine.step(2 * SECOND, [])])
    assert [step.code for step in steps(run)] == ["ASKED", "BACKLOG", "RUNNING"]
    assert [row.allocation_key for row in run.rows(q.Asks(at=SECOND, reason="BACKLOG"))] == ["k"]


def test_nodes_are_counted_by_what_rules_them_out(history):
    size, zone = {"vcore": 2, "gpu": 1}, {"zone": "a"}
    script = [
        node("elsewhere", size),
        node("small", 8, attributes=zone),
        node("off", size, attributes=zone, schedulable=False),
    ]
    script += [node(f"full{number}", size, attributes=zone) for number in range(2)]
    script += [app("x"), *(ask("x", f"g{number}", {"gpu": 1}, nodeID=f"full{number}") for number in range(2))]
    waiting = last_wait(history.play([*script, ask("x", "k", size, nodeSelector={"zone": ["a"]})])).waiting
    assert waiting.nodes_ruled_out == {"SHORT:gpu": 2, "SELECTOR": 1, "TOO_SMALL": 1, "UNSCHEDULABLE": 1}
    assert [(each.application_id, each.resource, each.allocations) for each in waiting.holders] == [
        ("x", {"gpu": 2}, 2)
    ]
    assert not waiting.never_fits


@pytest.mark.parametrize(
    ("script", "text"),
    [
        (crowded(queue("a", max=1)), "the maximum of root.a is only 1 core"),
        (limited(users=["alice"], maxresources={"vcore": 1}), "its user's limit on root.a is only 1 core"),
        ([node("n1", 4), node("n2", 4), app("x"), ask("x", "k", 5)], "no node that it may run on is large enough"),
        ([node("n1", 4), app("x"), ask("x", "k", 1, nodeSelector={"a": ["b"]})], "there is no node that it may run on"),
    ],
)
def test_an_ask_that_can_never_fit_is_told_so(history, script, text):
    step = last_wait(history.play(script))
    assert step.waiting.never_fits
    assert step.text.endswith(f"can never fit: {text}.")


def test_the_story_of_a_preemptor_and_its_victim_link_to_each_other(history):
    run = history.play(takeover())
    (life,), (victim,) = run.answer(q.Why("k")).lives, run.answer(q.Why("new")).lives
    assert [(step.code, step.since_nano / SECOND, step.until_nano) for step in life.steps] == [
        ("ASKED", 10, 10 * SECOND), ("NO_ROOM", 10, 40 * SECOND), ("VICTIMS_LEAVING", 40, 41 * SECOND),
        ("RUNNING", 41, None),
    ]  # fmt: skip
    assert life.victims == (victim.preempted,)
    assert [step.code for step in victim.steps] == ["ASKED", "RUNNING", "RELEASING", "PREEMPTED"]


def test_a_story_stops_at_the_moment_asked_about(history):
    run = history.play(takeover())
    step = last_wait(run, at=25 * SECOND)
    assert (step.until_nano, step.waiting.measured_nano) == (None, 25 * SECOND)
    assert "another 15s" in step.waiting.no_preemption_text
    assert [(each.code, each.until_nano) for each in steps(run, "new", at=25 * SECOND)[1:]] == [("RUNNING", None)]


def test_a_young_ask_is_not_given_the_reason_of_the_older_ones_in_its_group(history):
    run = history.play([*takeover(victim={"guaranteed": 4}), ask("owner", "young", 2, at=50)])
    found = [(step.since_nano // SECOND, step.waiting.no_preemption) for step in steps(run, "young") if step.waiting]
    assert found == [(50, "DELAY"), (80, "NO_VICTIMS")]


def test_an_ask_that_will_never_preempt_is_not_told_to_wait_for_the_delay(history):
    run = history.play(takeover(owner={"guaranteed": None}))
    assert [step.waiting.no_preemption for step in steps(run) if step.waiting] == ["NO_GUARANTEE"]


def test_an_unconfirmed_release_is_overdue_and_its_preemptor_says_so(history):
    run = history.play(takeover(properties={"preemption.grace": "5s"}), confirm_after=None)
    assert [step.code for step in steps(run, "new")][-2:] == ["RELEASING", "OVERDUE"]
    assert last_wait(run).text.endswith("Past the deadline: 1.")


def test_each_life_of_a_reused_key_is_told(history):
    script = [*RUNS, release("x", "k", exitCode=1, at=1), app("y"), ask("y", "k", 9), ask("y", "k", 3, at=2)]
    run = history.play(script)
    lives = run.answer(q.Why("k")).lives
    assert [(life.ask.application_id, [step.code for step in life.steps]) for life in lives] == [
        ("x", ["ASKED", "RUNNING", "FAILED"]),
        ("y", ["ASKED", "NO_SUITABLE_NODE", "RESIZED", "RUNNING"]),
    ]
    assert "9 cores" in lives[1].steps[1].text
    newest = run.answer(q.Why("k", limit=1))
    assert (newest.lives, newest.lives_omitted) == (lives[1:], 1)


def test_stretches_cover_the_whole_wait_and_agree_with_get(busy):
    waited = [row for row in busy.rows(q.Asks(ended=True)) if row.allocated_nano != row.asked_nano]
    for row in random.Random(1).sample(waited, 15):
        lives = busy.answer(q.Why(row.allocation_key, limit=0, outlook=False)).lives
        stretches = [step for life in lives if life.ask == row for step in life.steps if step.waiting]
        ends = (stretches[0].since_nano, stretches[-1].until_nano)
        assert ends == (row.asked_nano, row.allocated_nano or row.ended_nano)
        assert all(earlier.until_nano == later.since_nano for earlier, later in pairwise(stretches))
        for step in stretches:
            then = busy.rows(q.Asks(at=step.since_nano, app=row.application_id))
            assert {each.allocation_id: each.reason for each in then}[row.allocation_id] == step.code != "BACKLOG"


def test_slips_in_the_ask_and_in_its_queue_are_named(history):
    cluster = [configure(queue("a", guaranteed={"GPU": 1})), node("n1", {"vcore": 4, "gpu": 1, "memory": "8Gi"})]
    run = history.play([*cluster, app("x", "a"), ask("x", "k", {"cpu": 2, "memory": 8})])
    _, warning, waiting = run.answer(q.Why("k")).lives[0].steps
    assert (warning.code, waiting.code) == ("WARNING", "NO_SUITABLE_NODE")
    assert waiting.text.startswith("No node has the resource type 'cpu'") and "too small" not in waiting.text
    assert warning.text == (
        "No node has the resource type 'cpu'; did you mean 'vcore'? The memory is only 8 bytes; did you mean 8Gi? "
        "In the guarantee of root.a, no node has the resource type 'GPU'; did you mean 'gpu'?"
    )
