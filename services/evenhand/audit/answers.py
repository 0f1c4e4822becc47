"""What the audit answers. Fields that end in `_nano` are moments, and durations are seconds.

An answer about a moment holds nothing that happened later.
"""

from typing import Generic, Literal, TypeAlias, TypeVar

from msgspec import field

from evenhand.config.difference import Change
from evenhand.model.commands import TerminationType
from evenhand.model.facts import AppState, PreemptionRule, Standing, WaitCode
from evenhand.model.messages import EventRecord, Preemptor
from evenhand.model.quantities import NOTHING, Resource
from evenhand.model.record import Record
from evenhand.model.settings import Acl, Limit

Row = TypeVar("Row")

AskState: TypeAlias = Literal["WAITING", "RUNNING", "RELEASING", "ENDED"]
AppStatus: TypeAlias = Literal[AppState, "REJECTED", "REMOVED"]
Rule: TypeAlias = PreemptionRule
Outcome: TypeAlias = Literal["PENDING", "OVERDUE", "CONFIRMED", "FORCED", "GONE"]  # GONE: with its node or application
LiveNodeStatus: TypeAlias = Literal["READY", "UNSCHEDULABLE", "LAPSED"]
NodeStatus: TypeAlias = Literal[LiveNodeStatus, "REMOVED"]
Reason: TypeAlias = Literal[
    WaitCode,
    "QUEUE_APPLICATIONS",  # subject, for this and the next two: the queue whose count is full
    "USER_APPLICATIONS",
    "GROUP_APPLICATIONS",
    "VICTIMS_LEAVING",  # subject: the claimed node
    "PLACEHOLDER_LEAVING",  # subject: the node chosen for the swap
    "BACKLOG",  # the scheduler has not come to it yet
    "HELD",
    "DEPENDENCY",  # A job in its `after` has yet to succeed.
    "GANG_LEAVING",  # It is requeued, and other members of the last attempt have yet to end.
]
Rules: TypeAlias = Literal["yunikorn", "evenhand"]
Unknown: TypeAlias = Literal[
    "HELD",  # It is held, or runs after a job that is.
    "NO_TIME_LIMIT",  # Work that ends at no known time is in its way.
    "NEEDS_CHANGE",  # It would not start even if all other work ended.
    "TOO_FAR",  # Working it out would take too long.
]
NoPreemption: TypeAlias = Literal[
    "DISABLED", "NOT_ALLOWED", "ROUNDS_USED", "DELAY", "NOT_ELIGIBLE",
    "NO_GUARANTEE", "OVER_GUARANTEE", "OWN_MAXIMUM", "NO_VICTIMS",
]  # fmt: skip


class Freshness(Record, frozen=True):
    """History runs from `first_nano` and is known to be complete up to `as_of_nano`.

    `lag` is how many seconds ago that was. It stays near one while the projector keeps up. If it is `pruned`, all
    that remains of the time before is the story of the work that was live then, and daily totals of usage.
    """

    partition: str
    first_nano: int
    as_of_nano: int
    lag: float
    pruned: bool = False


class Answer(Record, frozen=True):
    """It covers `since_nano` to `until_nano`. One about a moment has only the latter."""

    freshness: Freshness
    since_nano: int | None
    until_nano: int


class Page(Answer, Generic[Row], frozen=True):
    """`next` is the cursor of the page after this one, or None on the last."""

    rows: tuple[Row, ...]
    next: str | None
    notes: tuple[str, ...] = ()  # where the question may not mean what was intended


class QueueRow(Record, frozen=True):
    """Amounts and counts cover the subtree. `leaving`, `placeholder` and `borrowed` are parts of `used`."""

    queue: str
    leaf: bool
    dynamic: bool
    draining: bool
    used: Resource
    demand: Resource  # of the waiting asks
    leaving: Resource  # asked to end, for whatever reason
    placeholder: Resource
    borrowed: Resource  # what no guarantee covers, as in `UsageRow`
    guaranteed: Resource
    max: Resource  # root's is the cluster's capacity
    applications: int
    running: int
    waiting: int
    preempting: Resource = field(default_factory=lambda: NOTHING)  # the part of `leaving` that is being preempted
    fair_share: Resource = field(default_factory=lambda: NOTHING)  # what it would hold if all demand were served fairly
    share: float = 0.0  # Its usage against its guarantee or maximum. Of two siblings, the lower is served first.
    past_usage: float | None = None  # Under `fairshare.halflife`, the decayed mean of its share of the cluster.


class UserUsage(Record, frozen=True):
    """One user in one leaf that has a `fairshare.halflife`. Both figures are shares of the cluster."""

    queue: str
    user: str
    past_usage: float
    present_usage: float


class Drain(Record, frozen=True):
    since_nano: int
    evict_nano: int | None  # Until then, the node takes jobs whose time limit ends in time.
    reason: str
    actor: str | None


class Quarantine(Record, frozen=True):
    since_nano: int
    until_nano: int
    reason: str


class Plan(Record, frozen=True):
    """Room that is kept for a waiting job. Later jobs get it only if they cannot delay this one."""

    allocation_key: str  # of the ask, or of its gang
    queue: str
    since_nano: int
    starts_nano: int | None  # By the time limits. It is None if work without one is in the way.
    node_ids: tuple[str, ...]  # It is empty if the plan keeps only quota.


class NodeRow(Record, frozen=True):
    """A node that is in quarantine, or that a drain has closed, is `UNSCHEDULABLE`."""

    node_id: str
    state: NodeStatus
    capacity: Resource
    allocated: Resource
    occupied: Resource
    allocations: int
    reserved_for: tuple[str, ...]  # allocation keys
    attributes: dict[str, str]
    lease: float | None
    devices: dict[str, int] = {}
    taints: tuple[str, ...] = ()
    drain: Drain | None = None
    quarantine: Quarantine | None = None


class AppRow(Record, frozen=True):
    application_id: str
    number: int  # tells apart the lives of a reused ID
    state: AppStatus
    queue: str | None  # None if rejected
    user: str
    groups: tuple[str, ...]
    tags: dict[str, str]
    used: Resource
    demand: Resource
    running: int
    waiting: int
    submitted_nano: int
    ended_nano: int | None


class AskRow(Record, frozen=True):
    """One attempt of an ask. A row with `members` stands for a whole gang, and has its key and its total resource."""

    allocation_key: str
    allocation_id: int
    application_id: str
    queue: str
    user: str
    state: AskState
    reason: Reason | None  # while it waits
    resource: Resource
    priority: int
    placeholder: bool
    task_group: str | None
    required_node: str | None
    node_selector: dict[str, tuple[str, ...]]
    tags: dict[str, str]
    node_id: str | None
    asked_nano: int
    allocated_nano: int | None
    requested_nano: int | None  # when it was asked to end
    ended_nano: int | None
    termination_type: TerminationType | None
    job_id: int | None = None  # The same in all attempts and members of a job.
    attempt: int = 1
    time_limit: float | None = None
    ends_by_nano: int | None = None  # when it reaches its time limit
    requeue: int = 0
    requeued: bool = False  # It has ended, and its next attempt has begun.
    held: bool = False
    after: tuple[str, ...] = ()
    tolerations: tuple[str, ...] = ()
    devices: dict[str, tuple[int, ...]] = {}
    gang_key: str | None = None
    rank: int | None = None
    members: int | None = None
    node_ids: tuple[str, ...] = ()  # of a whole gang, by rank


class PreemptionRow(Record, frozen=True):
    """One victim. Under `QUOTA` and `DRAIN` there is no preemptor, and `claimant` is the queue that was over its
    maximum, or else the victim's own."""

    timestamp_nano: int
    allocation_key: str
    allocation_id: int
    application_id: str
    queue: str
    user: str
    node_id: str
    resource: Resource
    rule: Rule
    preemptor: Preemptor | None
    preemptor_allocation_id: int | None
    victim: Standing
    claimant: Standing
    deadline_nano: int
    ended_nano: int | None
    outcome: Outcome
    run_time_lost: float  # from its allocation until it was asked to end
    preemptor_ran: bool | None
    preemptor_allocated_nano: int | None
    preemptor_user: str | None = None
    gang_key: str | None = None
    attempt: int = 1
    requeued: bool = False  # Whether its job was to wait again.
    preemptor_gang_key: str | None = None
    hours_lost: dict[str, float] = {}  # Resource-hours of the whole job, so each member of a gang has the same.


class Taking(Record, frozen=True):
    """All that one queue took from another. `by_queue` is None for quota enforcement and drains."""

    by_queue: str | None
    from_queue: str
    victims: int
    resource: dict[str, int | float]
    run_time_lost: float
    hours_lost: dict[str, float]  # resource-hours
    jobs: int = 0  # A gang is one job, and each of its members a victim.
    rules: dict[Rule, int] = {}  # victims by rule


class Sample(Record, frozen=True):
    """A queue from this moment until the next sample."""

    timestamp_nano: int
    used: Resource
    demand: Resource
    guaranteed: Resource
    max: Resource
    running: int
    waiting: int
    preempted: int  # victims in the subtree since the sample before
    change: str | None  # what changed in the queue's settings


class UsageRow(Record, frozen=True):
    """Resource-hours of one type: `within_guarantee`, `borrowed` and `placeholder` add up to `hours`."""

    group: dict[str, str | None]  # a value for each of the question's `by`
    resource: str
    hours: float
    within_guarantee: float
    borrowed: float
    placeholder: float
    lost: float  # the part of `hours` that allocations had used when they were preempted


class Shortfall(Record, frozen=True):
    """A period in which a queue had asks waiting for a type, yet held less of it than its guarantee."""

    queue: str
    resource: str
    since_nano: int
    until_nano: int
    duration: float
    guaranteed: int | float  # the highest in the period
    least_used: int | float
    most_demand: int | float


class Excess(Record, frozen=True):
    """A period in which a queue held more of a type than its guarantee."""

    queue: str
    resource: str
    since_nano: int
    until_nano: int
    duration: float
    guaranteed: int | float  # the lowest in the period
    most_used: int | float
    hours_above: float  # resource-hours


class WaitRow(Record, frozen=True):
    """From `mean` to `longest` are the whole waits of the jobs that `started` in the window, or None if none did."""

    group: dict[str, str | None]  # a value for each of the question's `by`
    started: int
    mean: float | None
    p50: float | None
    p90: float | None
    p99: float | None
    longest: float | None
    withdrawn: int  # ended without having started
    still_waiting: int  # at the window's end
    oldest: float | None  # the longest that one of those had waited by then


class Holder(Record, frozen=True):
    """An application that holds some of the room that an ask waits for."""

    application_id: str
    queue: str
    user: str
    resource: Resource
    allocations: int


class Waiting(Record, frozen=True):
    """What was in an ask's way at `measured_nano`: the stretch's start, or the moment asked about if it goes on."""

    measured_nano: int
    subject: str | None
    never_fits: bool  # not until the nodes or the configuration change
    nodes_ruled_out: dict[str, int]
    holders: tuple[Holder, ...]
    no_preemption: NoPreemption | None
    no_preemption_text: str | None
    plans: tuple[Plan, ...] = ()  # Other jobs' plans that keep room which it could use.
    awaited: tuple[str, ...] = ()  # The keys in its `after` that had yet to succeed.
    could_preempt_with: tuple[str, ...] = ()  # The properties, now off, any of which would let it preempt.


class Outlook(Record, frozen=True):
    """Where a waiting job stands, and when it starts if all work runs to its time limit and no more arrives."""

    place: int | None  # In its leaf's line, from 1. A job that is passed over has none.
    in_line: int
    ahead: tuple[str, ...]  # The keys of the first few in that line that come before it.
    start_nano: int | None
    node_ids: tuple[str, ...]
    unknown: Unknown | None  # Why there is no `start_nano`.
    text: str


class Step(Record, frozen=True):
    """A stretch of a story, or an instant if both ends are equal. `until_nano` is None while it goes on."""

    since_nano: int
    until_nano: int | None
    code: str
    text: str
    waiting: Waiting | None = None  # if so, `code` is a `Reason`


class Life(Record, frozen=True):
    ask: AskRow
    steps: tuple[Step, ...]
    stretches_omitted: int
    preempted: PreemptionRow | None
    victims: tuple[PreemptionRow, ...]
    log: str | None = None  # The file of its output, on its node.
    members: tuple[AskRow, ...] = ()  # If `ask` is a whole gang, its members in this attempt.
    plan: Plan | None = None  # Its own, while it waits.
    outlook: Outlook | None = None


class Story(Answer, frozen=True):
    """Each life of a key, oldest first. Each attempt is a life. If the name is only an application's, they are the
    lives of its jobs."""

    allocation_key: str
    lives: tuple[Life, ...]
    lives_omitted: int
    of_application: bool = False
    of_gang: bool = False


class NameRow(Record, frozen=True):
    kind: Literal["queue", "app", "key", "node", "user"]  # the field of a question that takes the name
    name: str


class ReasonCount(Record, frozen=True):
    reason: Reason
    asks: int


class QueueDetail(Answer, frozen=True):
    queue: QueueRow
    max_applications: int
    properties: dict[str, str]  # its own, as typed
    limits: tuple[Limit, ...]
    submit_acl: Acl
    admin_acl: Acl
    children: tuple[QueueRow, ...]
    reasons: tuple[ReasonCount, ...]
    events: tuple[EventRecord, ...]  # the latest, oldest first
    default_time_limit: float | None = None  # As it holds after inheritance, like the next.
    max_time_limit: float | None = None
    users: tuple[UserUsage, ...] = ()  # In the order of their leaves, and the lightest first.


class Reservation(Record, frozen=True):
    allocation_key: str
    application_id: str
    resource: Resource
    since_nano: int
    claim: bool  # on the room that its victims free


class NodeDetail(Answer, frozen=True):
    node: NodeRow
    allocations: tuple[AskRow, ...]  # the first 1,000; `Asks(node=...)` pages through all
    reservations: tuple[Reservation, ...]
    events: tuple[EventRecord, ...]
    device_use: dict[str, tuple[float, ...]] = {}  # By resource type, the part of each device that is allocated.
    plans: tuple[Plan, ...] = ()


class AppDetail(Answer, frozen=True):
    """The latest life of an application ID."""

    application: AppRow
    earlier_lives: int
    timeline: tuple[Step, ...]  # its states, and the counts that held it
    reasons: tuple[ReasonCount, ...]
    events: tuple[EventRecord, ...]


class Summary(Answer, frozen=True):
    cluster: QueueRow  # root: `used` against `max` is the utilisation
    nodes: int
    nodes_unavailable: int
    reasons: tuple[ReasonCount, ...]
    preemptions: tuple[PreemptionRow, ...]  # the latest, newest first
    rules: Rules = "yunikorn"


class ConfigurationRow(Record, frozen=True):
    timestamp_nano: int
    actor: str | None
    text: str
    message: str = ""  # why, in the sender's words
    changes: tuple[Change, ...] | None = None  # from the one before, if the question asks for them


class Figures(Record, frozen=True):
    """A queue's subtree within the window. Waits are in seconds, and one that goes on counts up to the window's end."""

    asks: int = 0
    started: int = 0
    still_waiting: int = 0
    mean_wait: float = 0.0
    longest_wait: float = 0.0
    preempted: int = 0
    utilisation: dict[str, float] = {}  # by resource type: the share of the cluster's capacity
    hours_lost: dict[str, float] = {}  # resource-hours, to preemption
    timed_out: int = 0  # asks that never ran, since their gang's `placeholderTimeout` passed


class QueueComparison(Record, frozen=True):
    queue: str
    recorded: Figures
    replayed: Figures


class Comparison(Record, frozen=True):
    """What happened, beside what a replay under another configuration gave."""

    freshness: Freshness
    since_nano: int
    until_nano: int
    queues: tuple[QueueComparison, ...]
    assumptions: tuple[str, ...]


class Verdict(Record, frozen=True):
    """`difference` is the first one found, or None. Entries that history has yet to take in are no difference."""

    entries: int
    entries_behind: int
    rows: int
    difference: str | None
