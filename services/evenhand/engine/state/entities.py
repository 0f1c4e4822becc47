"""Queues, nodes, applications and asks.

They hold only what facts change: an index keeps what it derives in tables of its own. Totals are packed (see
`packing`). An allocation is *leaving* if it has been asked to end and no swap is waiting to take its place.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final, TypeAlias, TypeVar

import msgspec

from evenhand.engine.state.layout import Devices, Layout
from evenhand.engine.state.packing import Lanes, Size
from evenhand.model.facts import AppState, AppSubmitted, AskAdded, GangAdded, ReleaseRequested
from evenhand.model.messages import GangPlace
from evenhand.model.quantities import SECOND
from evenhand.model.settings import FIXED_TAG, Acl, Limit, Properties, QueueSettings

DEFAULT_DELAY: Final = 30 * SECOND
DEFAULT_GRACE: Final = 300 * SECOND
NOT_HELD: Final = (None, None, None)
NOTICE_BITS: Final = {"OVER_LIMIT": 1, "OVER_MAXIMUM": 2, "NO_VICTIM": 4, "NO_MATCH": 8}

Held: TypeAlias = tuple[str | None, str | None, str | None]  # as in `AppHeld`
FixedTags: TypeAlias = tuple[tuple[str, str], ...]
T = TypeVar("T")


def age(time: int, number: int) -> int:
    """Orders by time, then by arrival."""
    return time << 64 | number


def _either(own: T | None, inherited: T) -> T:
    return inherited if own is None else own


class Policy(msgspec.Struct, frozen=True):
    """A queue's properties after inheritance."""

    fair: bool = False
    by_priority: bool = True
    priority_fence: bool = False
    priority_offset: int = 0
    preemption: str = "default"
    delay: int = DEFAULT_DELAY
    min_runtime: int = 0
    grace: int = DEFAULT_GRACE
    release_overdue: bool = False
    quota_delay: int = 0
    default_limit: int = 0  # For this and the other durations, 0 means none.
    max_limit: int = 0
    max_priority: int = 2**31 - 1
    within_queue: bool = False
    fair_share: bool = False
    relocate: bool = False
    half_life: int = 0
    quarantine: int = 0
    fixed_tags: FixedTags = ()

    @property
    def optional_preemption(self) -> bool:
        return self.within_queue or self.fair_share or self.relocate


def fixed_tags(own: Properties, above: Policy) -> FixedTags:
    """With an empty value, a queue leaves free a tag that it would inherit."""
    if not own.extra:
        return above.fixed_tags
    named = {name.removeprefix(FIXED_TAG): str(text) for name, text in own.extra.items() if name.startswith(FIXED_TAG)}
    return tuple(tag for tag in (dict(above.fixed_tags) | named).items() if tag[1]) if named else above.fixed_tags


class Queue:
    __slots__ = (
        "acls", "apps", "children", "dynamic", "guaranteed", "idle_since", "leaving", "left_out", "limited", "limits",
        "lineage", "max", "overdue", "parent", "path", "pending", "policy", "quota_due", "settings",
        "used",
    )  # fmt: skip

    def __init__(self, path: str, parent: Queue | None, settings: QueueSettings, dynamic: bool, lanes: Lanes) -> None:
        self.path = path
        self.parent = parent
        self.lineage: tuple[Queue, ...] = (self, *parent.lineage) if parent else (self,)
        self.children: dict[str, Queue] = {}
        self.apps: dict[str, App] = {}
        self.left_out = False
        self.idle_since: int | None = None
        self.quota_due: int | None = None
        self.used = self.pending = self.leaving = self.overdue = 0
        self.configure(settings, dynamic, lanes)

    def configure(self, settings: QueueSettings, dynamic: bool, lanes: Lanes) -> None:
        self.settings = settings
        self.dynamic = dynamic
        self.max = lanes.size(settings.max)
        self.guaranteed = lanes.size(settings.guaranteed)
        self.limits: dict[tuple[str, str], Limit] = {(limit.subject, limit.name): limit for limit in settings.limits}
        self._inherit()

    def _inherit(self) -> None:
        own, above = self.settings.properties, self.parent.policy if self.parent else Policy()
        configured = Policy() if self.dynamic else above
        self.limited: bool = bool(self.limits) or bool(self.parent and self.parent.limited)
        acls = [acl for acl in (self.settings.submit_acl, self.settings.admin_acl) if acl != Acl()]
        self.acls: tuple[Acl, ...] = (*acls, *(self.parent.acls if self.parent else ()))  # Any of them lets one submit.
        self.policy: Policy = Policy(
            fair=_either(own.sort_fair, configured.fair),
            by_priority=_either(own.sort_by_priority, configured.by_priority),
            priority_fence=bool(own.priority_fence),
            priority_offset=own.priority_offset or 0,
            preemption=own.preemption_policy or ("disabled" if configured.preemption == "disabled" else "default"),
            delay=_either(own.preemption_delay, configured.delay),
            min_runtime=_either(own.min_runtime, above.min_runtime),
            grace=_either(own.grace, above.grace),
            release_overdue=_either(own.release_overdue, above.release_overdue),
            quota_delay=_either(own.quota_delay, configured.quota_delay),
            default_limit=int(own.extra.get("timelimit.default", above.default_limit)),
            max_limit=int(own.extra.get("timelimit.max", above.max_limit)),
            max_priority=int(own.extra.get("priority.max", above.max_priority)),
            within_queue=bool(own.extra.get("preemption.withinqueue", above.within_queue)),
            fair_share=bool(own.extra.get("preemption.fairshare", above.fair_share)),
            relocate=bool(own.extra.get("preemption.relocate", above.relocate)),
            half_life=int(own.extra.get("fairshare.halflife", above.half_life)),
            quarantine=int(own.extra.get("node.quarantine", 0)),
            fixed_tags=fixed_tags(own, above),
        )
        for child in self.children.values():
            child._inherit()

    def __repr__(self) -> str:
        return f"Queue({self.path!r})"

    @property
    def draining(self) -> bool:
        return self.left_out or (self.parent is not None and self.parent.draining)

    def subtree(self) -> list[Queue]:
        """Itself and all beneath it, parents first."""
        return [self, *(queue for child in self.children.values() for queue in child.subtree())]

    def allocations(self) -> list[Ask]:
        apps = (app for queue in self.subtree() for app in queue.apps.values() if app.allocated)
        return [ask for app in apps for ask in app.asks.values() if ask.node]


class Node(msgspec.Struct, eq=False):
    id: str
    number: int  # orders nodes by registration
    capacity: Size
    occupied: Size
    attributes: dict[str, str]
    schedulable: bool
    lease: int | None
    layout: Layout
    devices: dict[str, int]  # By resource type, their number.
    taints: tuple[str, ...]
    lapsed: bool = False
    drained: bool = False  # A drain keeps all new work off it.
    closes_at: int | None = None  # When a drain will evict its work. Until then it takes jobs that end in time.
    quarantined: bool = False
    open: bool = False  # It takes work. Whoever changes a cause of that calls `review`.
    used: int = 0
    on_devices: int = 0  # What its allocations take in the devices' lanes of `layout`.
    leaving: int = 0
    overdue: int = 0  # the part of `leaving` that is past its deadline
    allocations: dict[str, Ask] = {}
    holders: tuple[Ask, ...] = ()  # the asks that have reserved it
    incoming: tuple[Ask, ...] = ()  # the asks that a swap will put here
    heard: int = 0  # The last renewal of its lease. It is not stored, so a takeover restarts every lease.

    def review(self) -> None:
        self.open = self.schedulable and not (self.lapsed or self.drained or self.quarantined)

    @property
    def free(self) -> int:
        """The room beside its allocations and what is occupied, in the form of `layout`."""
        return self.layout.full - (self.occupied.packed + self.used & self.layout.amounts) - self.on_devices

    def __lt__(self, other: Node) -> bool:
        """A heap may hold an outdated entry of a removed node beside that of a new one with the same ID."""
        return self.number < other.number

    def __repr__(self) -> str:
        return f"Node({self.id!r})"


@dataclass(slots=True)
class Holding:
    """A user's live applications, and their asks, whether waiting or allocated."""

    apps: int = 0
    asks: int = 0
    asked: int = 0  # The packed sum of the asks.


class App(msgspec.Struct, eq=False):
    id: str
    spec: AppSubmitted
    queue: Queue
    holding: Holding  # Its user's.
    age: int
    since: int  # when it entered its state
    state: AppState = "NEW"
    group: str | None = None  # the one that it is charged to
    started: bool = False  # has had an allocation since it last had nothing at all
    gang_complete: bool = False
    gang_due: int | None = None
    planned: bool = False  # Its placeholders have had a plan since they were last placed.
    closing: bool = False
    removed: bool = False
    held: Held = NOT_HELD
    asks: dict[str, Ask] = {}  # waiting and allocated, in the order of arrival
    allocated: int = 0
    placeholders_allocated: int = 0
    placeholders_ready: int = 0  # The packed size of those allocated and not asked to end.
    real_used: int = 0
    claims: int = 0  # How many of its asks have a claim.

    def limits(self) -> list[tuple[Queue, Limit]]:
        """The limits on its user and on its group, from the leaf up."""
        found = []
        for queue in self.queue.lineage if self.queue.limited else ():
            if limit := queue.limits.get(("user", self.spec.user)) or queue.limits.get(("user", "*")):
                found.append((queue, limit))
            if self.group is not None and (limit := queue.limits.get(("group", self.group))):
                found.append((queue, limit))
        return found

    def __repr__(self) -> str:
        return f"App({self.id!r})"


class Gang(msgspec.Struct, eq=False):
    """The job of an AskGang. It lives through all attempts, and keeps the keys of its members all that time."""

    key: str
    spec: GangAdded
    app: App
    members: dict[str, Ask] = {}  # The live ones. While it is being requeued, some wait and the others are leaving.
    finished: dict[str, AskAdded] = {}  # The others, as they last were. A further attempt runs them again.
    running: int = 0
    failed: bool = False  # A member of this attempt has ended without success.
    first_place: GangPlace | None = None  # That of rank 0 in this attempt.

    def by_rank(self) -> list[Ask]:
        return sorted(self.members.values(), key=lambda member: member.spec.rank)

    def __repr__(self) -> str:
        return f"Gang({self.key!r})"


class Ask(msgspec.Struct, eq=False):
    """An ask and, once it has a node, an allocation. `size` is current; `spec.resource` is what was first asked."""

    key: str
    spec: AskAdded
    app: App
    size: Size
    age: int
    group_id: int
    limit: int | None = None  # Its time limit.
    gang: Gang | None = None
    waits_for: tuple[str, ...] = ()  # The keys in `after` that have yet to succeed.
    node: Node | None = None
    allocated_at: int = 0
    devices: Devices | None = None
    reserved: Node | None = None
    reserved_at: int = 0
    victims: dict[str, Ask] | None = None  # those still there, while its reservation is a claim
    claimant: Ask | None = None  # of a victim: the ask in whose `victims` it is
    rounds: int = 0
    partner: Ask | None = None  # in a swap: the placeholder of a real ask, and the reverse
    target: Node | None = None  # where a swap will put it
    ending: ReleaseRequested | None = None
    preemptor: tuple[str, str, str] | None = None  # its key, application and queue, which a victim may outlive
    overdue: bool = False
    told: int = 0  # of `NOTICE_BITS`
    allocation_sequence: int = 0  # That of its Allocation, if this leader has sent it. It is not stored.
    request_sequence: int = 0  # The same for its requested Release.

    @property
    def job_id(self) -> int:
        """It is the same for all members of a gang, and in all attempts."""
        return self.spec.job_id or self.spec.allocation_id

    @property
    def passed_over(self) -> bool:
        """It is held, or waits for other jobs."""
        return self.spec.held or bool(self.waits_for)

    @property
    def ends_by(self) -> int | None:
        """When an allocation reaches its time limit."""
        return self.allocated_at + self.limit if self.limit and self.node else None

    def __repr__(self) -> str:
        return f"Ask({self.key!r})"
