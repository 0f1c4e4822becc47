"""Simulated histories, each a partition of one database. Their time starts in 1970."""

from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.model.quantities import SECOND
from evenhand.simulation import simulate
from tests.audit.scripts import app, ask, busy_cluster, configure, lines, node, queue, release, takeover, update
from tests.history.support import fill

MARKUP = """"'></title></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}&amp;#?/"""
FORMULA = "=1+1"
REVERSING = "right\u202eleft"
_OWN_RULES = {"scheduling.rules": "evenhand"}

# `k` preempts `new` at 40 s, which stops at 45 s.
PREEMPTED_AT = "1970-01-01T00:00:40Z"
JUST_BEFORE = "1970-01-01T00:00:39.999999999Z"


def _takeover():
    return [
        *takeover(),
        configure(queue("a", guaranteed=2), queue("b", guaranteed=1, max=8), at=60, actor="olga"),
        node("spare", {"vcore": 1.5, "memory": "4Gi"}, at=70),
        ask("owner", "huge", 64, at=80),
    ]


def _markup():
    """Wherever a user's text may stand. The ask of that name preempts, and another is its victim."""
    both = {MARKUP: MARKUP}
    member = {"allocationKey": f"member {MARKUP}", "resource": {MARKUP: 1}}
    terms = {"after": [REVERSING], "tolerations": [MARKUP], "sameAttribute": MARKUP}
    return [
        configure(queue("a", guaranteed={MARKUP: 2}), queue("b"), actor=MARKUP, properties=_OWN_RULES),
        node(MARKUP, {MARKUP: 2}, attributes=both, devices={MARKUP: 2}),
        app(MARKUP, "b", tags=both, actor=MARKUP),
        ask(MARKUP, f"victim {MARKUP}", {MARKUP: 2}, tags=both, nodeSelector={MARKUP: [MARKUP]}),
        app(FORMULA, "a", at=1),
        ask(FORMULA, MARKUP, {MARKUP: 2}),
        ask(FORMULA, REVERSING, {MARKUP: 9}),
        release(FORMULA, MARKUP, message=MARKUP, at=50),
        {"kind": "AskGang", "applicationID": FORMULA, "gangKey": f"gang {MARKUP}", "members": [member], **terms},
        update(MARKUP, taints=[MARKUP]),
        {"kind": "DrainNode", "nodeID": MARKUP, "reason": MARKUP, "actor": MARKUP},
    ]


def _wide():
    nodes = [node(f"n{number:03}", 1, schedulable=number != 7) for number in range(120)]
    return [configure(queue("a")), *nodes, app("many", "a"), *(ask("many", f"k{number}", 1) for number in range(130))]


def _long():
    """Names as Kubernetes operators make them, with nowhere to break a line."""
    wide, user = "w" * 60, "u" * 60
    return [
        configure(queue(f"a{wide}", guaranteed=2), queue(f"b{wide}")),
        node(f"n{wide}", 4, attributes={wide: wide}),
        app(f"borrower{wide}", f"b{wide}", user),
        *(ask(f"borrower{wide}", f"{key}{wide}", 2, tags={wide: wide}) for key in ("old", "new")),
        app(f"owner{wide}", f"a{wide}", user, at=10),
        ask(f"owner{wide}", f"k{wide}", 2),
        ask(f"owner{wide}", f"waiting{wide}", 4),
    ]


def _gpus():
    """Only cores are guaranteed, and the queue has far more of the cluster's GPUs than of its cores."""
    cluster = [configure(queue("a", guaranteed=4)), node("n1", {"vcore": 32, "gpu": 16})]
    work = [app("x", "a"), ask("x", "kept", {"vcore": 1, "gpu": 7}), ask("x", "cancelled", 1)]
    return [*cluster, *work, release("x", "cancelled", graceful=True, at=20)]


def _jobs():
    """At 100 s the gang `train` is in its second attempt and waits, with a plan, for `claim` to end.

    It lost its first attempt to that job at 40 s. Meanwhile `n3` is drained, and `n4` is in quarantine.
    """
    rules = _OWN_RULES | {"fairshare.halflife": "1h", "node.quarantine": "10m"}
    gpus = {"capacity": {"gpu": 4}, "devices": {"gpu": 4}}
    members = [{"allocationKey": f"train-{rank}", "resource": {"gpu": 4}} for rank in range(2)]
    gang = {"kind": "AskGang", "applicationID": "lab", "gangKey": "train", "members": members}
    failing = [
        command
        for key in ("f1", "f2", "f3")
        for command in (
            ask("owner", key, 1, tolerations=["old"], at=60 + 2 * int(key[1])),
            release("owner", key, exitCode=1, at=61 + 2 * int(key[1])),
        )
    ]
    return [
        configure(queue("a", guaranteed={"gpu": 4}), queue("b"), properties=rules),
        node("n1", **gpus),
        node("n2", **gpus),
        node("n3", {"disk": 1}),
        node("n4", 4, taints=["old"]),
        app("lab", "b", "bob"),
        gang | {"requeue": 2, "timeLimit": 3600},
        ask("lab", "copy", {"disk": 1}),
        app("owner", "a", at=10),
        ask("owner", "claim", {"gpu": 2}, timeLimit=600),
        *failing,
        ask("lab", "report", {"gpu": 1}, after=["train"], at=70),
        {"kind": "DrainNode", "nodeID": "n3", "evictAfter": 40, "reason": "new disks", "actor": "olga"},
    ]


SCRIPTS = {
    "default": _takeover,
    "jobs": _jobs,
    "long": _long,
    "gpus": _gpus,
    "unused": lambda: [configure(queue("a")), node("n1", 4)],
    "markup": _markup,
    "wide": _wide,
    "busy": lambda: busy_cluster(seed=1),
    "idle": lambda: [configure(queue("a"))],
}


def record(url):
    migrate(url)
    with Database(url) as database:
        for name, script in SCRIPTS.items():
            fill(database, simulate(lines(script(), name), None, 300 * SECOND, 5 * SECOND, name), name)
