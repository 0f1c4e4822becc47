"""What the engine decides. State is the fold of these, and every message is made from one.

A fact's class name is its name in the journal. Its time is that of its batch, and all times are nanoseconds. A fact
names a live ask by its key and a live application by its ID; each life of either has a number that is never reused.
`actor` is who sent the command behind a fact, if that is known.
"""

from typing import Literal, TypeAlias

from evenhand.model.commands import AskSpec, TerminationType
from evenhand.model.quantities import Resource
from evenhand.model.record import Record
from evenhand.model.settings import PartitionSettings, QueueSettings

AppState: TypeAlias = Literal["NEW", "ACCEPTED", "RUNNING", "COMPLETING", "COMPLETED", "RESUMING", "FAILING", "FAILED"]

Cause: TypeAlias = Literal[
    "RELEASED",  # by a Release command
    "APPLICATION_REMOVED",
    "NODE_REMOVED",  # by a RemoveNode command
    "LEASE_EXPIRED",
    "DEADLINE",  # a requested release was not confirmed in time, and the queue says `release`
    "PREEMPTED",
    "REPLACED",
    "PLACEHOLDER_TOO_SMALL",
    "GANG_TIMEOUT",
    "COMPLETING_TIMEOUT",
    "TIME_LIMIT",
    "GANG_FAILED",  # Another member of its gang failed, or was withdrawn.
    "GANG_LOST",  # Another member of its gang lost its node.
    "DEPENDENCY_FAILED",  # A job in its `after` ended for good without success.
    "EVICTED",  # By a drain of its node, or of the node of another member.
]

PreemptionRule: TypeAlias = Literal[
    "GUARANTEE", "REQUIRED_NODE", "QUOTA", "FAIR_SHARE", "WITHIN_QUEUE", "RELOCATION", "DRAIN"
]

WaitCode: TypeAlias = Literal[
    "USER_LIMIT",  # subject: the queue that sets the limit
    "GROUP_LIMIT",  # subject: the same
    "QUEUE_MAX",  # subject: the queue
    "NO_SUITABLE_NODE",  # none matches the selector, has the total capacity and takes work
    "NO_ROOM",  # each suitable node is too full or reserved, the cluster as a whole is full, or a plan keeps the room
    "REQUIRED_NODE_UNSUITABLE",  # subject: the node, which is missing, lapsed, too small or not matched
    "REQUIRED_NODE_FULL",  # subject: the node
    "GANG_INCOMPLETE",  # kept for a placeholder until the whole gang is placed
    "NO_PLACEHOLDER_READY",  # its task group's placeholders are all waiting or ending
    "NO_NODE_FOR_SWAP",  # no placeholder's node suits it, and no other node has room
    "NEVER_FITS",  # Nodes suit each member of the gang, but all of them would not hold it even if they were empty.
    "PLACEHOLDERS_MISSING",  # The application's placeholders do not yet add up to its `placeholderAsk`.
]

NoPreemptionCode: TypeAlias = Literal[
    "NONE",  # not tried: no ask of the group is past `preemption.delay` with a round left, or none is eligible
    "DISABLED",  # on the partition
    "NOT_ALLOWED",  # by the ask's `allowPreemptOther`
    "NO_GUARANTEE",  # none on its path names a type that it uses
    "OVER_GUARANTEE",  # it would take its queue past the guarantee
    "OWN_MAXIMUM",  # its leaf's own maximum is in the way, which no victim can cure
    "NO_VICTIMS",  # on no node do lawful victims make room
]


class BaseFact(Record, frozen=True, tag_field="fact", tag=True):
    pass


class Configured(BaseFact, frozen=True):
    """The queue facts that follow from it come next."""

    text: str
    settings: PartitionSettings
    actor: str | None
    message: str = ""  # Why it was changed, in the sender's words.


class Restored(BaseFact, frozen=True):
    """All before this came from a backup, and whatever followed it in the lost log is unknown."""

    backup_time: int
    last_number: int  # The lost log gave out no higher one.


class QueueAdded(BaseFact, frozen=True):
    path: str
    settings: QueueSettings
    dynamic: bool


class QueueChanged(BaseFact, frozen=True):
    """A queue drains if it or an ancestor is left out of the configuration."""

    path: str
    settings: QueueSettings
    dynamic: bool
    left_out: bool


class QueueRemoved(BaseFact, frozen=True):
    path: str


class QuotaTimerSet(BaseFact, frozen=True):
    path: str
    due: int | None


class QuotaEnforced(BaseFact, frozen=True):
    """The queue's quota timer took the victims just before this."""

    path: str


class NodeRegistered(BaseFact, frozen=True):
    node_id: str
    capacity: Resource
    attributes: dict[str, str]
    schedulable: bool
    lease: int | None
    actor: str | None
    devices: dict[str, int] = {}
    taints: tuple[str, ...] = ()


class NodeChanged(BaseFact, frozen=True):
    """The node's new values, changed or not."""

    node_id: str
    capacity: Resource
    attributes: dict[str, str]
    schedulable: bool
    occupied: Resource
    lapsed: bool
    actor: str | None
    devices: dict[str, int] = {}
    taints: tuple[str, ...] = ()


class NodeDrained(BaseFact, frozen=True):
    """The drain of a node ID, which need not be registered. It is said again without `evict_at` when that has come."""

    node_id: str
    drained: bool
    evict_at: int | None
    reason: str
    actor: str | None


class NodeHealthChanged(BaseFact, frozen=True):
    """What `node.quarantine` remembers of a node ID, which need not be registered."""

    node_id: str
    failures: int = 0  # The jobs in a row that failed soon after their start.
    lease_lost_at: int | None = None  # When its lease last cost it work.
    quarantined_until: int | None = None
    reason: str = ""  # Why it is in quarantine.


class NodeRemoved(BaseFact, frozen=True):
    """Its allocations and reservations have ended just before this."""

    node_id: str
    lease_expired: bool
    message: str
    actor: str | None


class AppSubmitted(BaseFact, frozen=True):
    """It starts as NEW."""

    application_id: str
    number: int
    queue: str
    requested_queue: str
    user: str
    groups: tuple[str, ...]
    tags: dict[str, str]
    placeholder_ask: Resource
    hard: bool
    placeholder_timeout: int
    completing_timeout: int
    actor: str | None


class AppRejected(BaseFact, frozen=True):
    application_id: str
    number: int
    requested_queue: str
    user: str
    groups: tuple[str, ...]
    tags: dict[str, str]
    reason: str
    actor: str | None


class AppCharged(BaseFact, frozen=True):
    application_id: str
    group: str


class AppStateChanged(BaseFact, frozen=True):
    """With COMPLETED or FAILED it leaves its queue."""

    application_id: str
    state: AppState


class AppHeld(BaseFact, frozen=True):
    """Which application counts hold all of its asks from now on. Each names the full queue, or is None."""

    application_id: str
    by_queue: str | None
    by_user_limit: str | None
    by_group_limit: str | None


class AppClosing(BaseFact, frozen=True):
    """Its `completingTimeout` has passed, and it waits for its leftover placeholders to go."""

    application_id: str


class AppRemovalRequested(BaseFact, frozen=True):
    """A graceful RemoveApplication: it stays until its last allocation is gone."""

    application_id: str
    actor: str | None


class AppRemoved(BaseFact, frozen=True):
    application_id: str
    actor: str | None


class AppExpired(BaseFact, frozen=True):
    """An ended application is forgotten."""

    application_id: str
    number: int


class GangTimerSet(BaseFact, frozen=True):
    application_id: str
    due: int | None


class GangCompleted(BaseFact, frozen=True):
    application_id: str


class GangAdded(BaseFact, frozen=True):
    """An AskGang. An `AskAdded` for each member comes next, by rank. The members carry the job's terms."""

    gang_key: str
    application_id: str
    job_id: int  # The `allocation_id` of rank 0 in the first attempt.
    size: int
    same_attribute: str | None
    one_per_node: bool
    actor: str | None


class GangEnded(BaseFact, frozen=True):
    """Its last member has ended for good just before this."""

    gang_key: str


class AskAdded(AskSpec, frozen=True, kw_only=True, tag_field="fact", tag=True):
    """`group_id` is shared by the waiting asks that fit or do not fit together: see `GroupWaits`.

    Each attempt of a job that is requeued is added anew. `time_limit` is the one that holds, which may be the queue's.
    """

    allocation_id: int
    group_id: int
    created: int  # its arrival, or its `creationTime` tag
    actor: str | None
    gang_key: str | None = None
    rank: int = 0
    attempt: int = 1
    job_id: int | None = None  # The first `allocation_id` of its job, if that is not its own.
    waits_for: tuple[str, ...] = ()  # The keys in `after` that have yet to succeed.


class AskUpdated(BaseFact, frozen=True):
    """The ask's new terms, changed or not. `requeue` becomes 0 when a job that was to wait again is cancelled."""

    allocation_key: str
    priority: int
    held: bool
    time_limit: float | None  # Seconds, as in `AskAdded`.
    requeue: int
    group_id: int  # Its new group, if it is waiting.
    actor: str | None


class DependencyMet(BaseFact, frozen=True):
    allocation_key: str
    after_key: str


class Planned(BaseFact, frozen=True):
    """A job's plan is made or worked out anew. It ends with `PlanEnded`, or when the ask starts, claims or ends."""

    allocation_key: str  # The job's first ask.
    seniority: float  # A plan does not bind the job of one with a lower number.
    since: int  # When the job got its plan.
    moved: int  # When the nodes were last chosen afresh.
    starts: int | None  # By the time limits. It is None if work without a limit is in the way.
    nodes: tuple[str, ...]  # It is empty if the plan keeps only quota.


class PlanEnded(BaseFact, frozen=True):
    allocation_key: str


class PastUsage(BaseFact, frozen=True):
    """Under `fairshare.halflife`, the account of a queue, or of one user in a leaf. A `half_life` of 0 closes it."""

    path: str
    user: str | None
    average: float  # The mean share of the cluster until `time`, with older moments weighted less.
    share: float  # The share that is held from `time` on.
    time: int
    half_life: int


class AskResized(BaseFact, frozen=True):
    allocation_key: str
    resource: Resource
    group_id: int  # its new group, if it is waiting
    actor: str | None


class Allocated(BaseFact, frozen=True):
    """Any reservation or swap of the ask has ended just before this."""

    allocation_key: str
    node_id: str
    adopted: bool
    devices: dict[str, tuple[int, ...]] = {}


class Reserved(BaseFact, frozen=True):
    allocation_key: str
    node_id: str


class Unreserved(BaseFact, frozen=True):
    """Its claim, if it had one, ends too."""

    allocation_key: str


class Claimed(BaseFact, frozen=True):
    """The ask's reservation becomes a claim on the room that its victims free. Each victim's request comes next."""

    allocation_key: str
    victims: tuple[str, ...]


class SwapBegun(BaseFact, frozen=True):
    allocation_key: str
    placeholder_key: str
    node_id: str


class SwapEnded(BaseFact, frozen=True):
    """The pairing is over: the ask is about to be allocated or to end, or it waits again."""

    allocation_key: str


class Standing(Record, frozen=True):
    """A queue at the moment of a preemption. `leaving` is the part of `used` that was already asked to end."""

    queue: str
    used: Resource
    leaving: Resource
    guaranteed: Resource
    max: Resource


class Preemption(Record, frozen=True):
    """Why a victim was taken. For a gang, the preemptor is its first member.

    Under `QUOTA` and `DRAIN` there is none, and `claimant` is the queue over its maximum, or the victim's own.
    """

    rule: PreemptionRule
    preemptor_key: str | None
    claimant: Standing
    victim: Standing


class ReleaseRequested(BaseFact, frozen=True):
    allocation_key: str
    termination_type: TerminationType
    cause: Cause
    deadline: int
    message: str
    preemption: Preemption | None
    too_small_for: Resource | None  # the real ask's size, with the cause PLACEHOLDER_TOO_SMALL
    actor: str | None
    requeue: bool = False  # Whether the job is to wait again afterwards.
    moves_to: str | None = None  # Under `RELOCATION`, the node on which room is held for its next attempt.


class ReleaseOverdue(BaseFact, frozen=True):
    allocation_key: str


class AskEnded(BaseFact, frozen=True):
    """The one `DONE` of an ask or allocation. After a request the type is the request's, and `cause` what ended it."""

    allocation_key: str
    termination_type: TerminationType
    cause: Cause
    message: str
    exit_code: int | None
    actor: str | None
    requeued: bool = False  # If so, the `AskAdded` of its next attempt comes next.


class AskNoticed(BaseFact, frozen=True):
    """A waiting ask is told, once for each kind, what is in its way."""

    allocation_key: str
    notice: Literal["OVER_LIMIT", "OVER_MAXIMUM", "NO_VICTIM", "NO_MATCH"]


class GroupWaits(BaseFact, frozen=True):
    """From now on this keeps the group's asks waiting, those that join later too. It was true when decided, and is
    replaced by the end of any batch in which it stops being true.

    Facts about one ask or application say more, and come first: `AppHeld`, `SwapBegun`, `Claimed`. A group ID is
    never used again once its last ask has left.
    """

    group_id: int
    code: WaitCode
    subject: str
    no_preemption: NoPreemptionCode


class Answered(BaseFact, frozen=True):
    """The Reply to give again if the `commandID` is repeated. `digest` tells a repeat from another command."""

    command_id: str
    digest: int
    code: str  # empty if accepted
    reason: str
    allocation_id: int | None
    warnings: tuple[str, ...] = ()  # Those of the Reply.


Fact: TypeAlias = (
    Configured | QueueAdded | QueueChanged | QueueRemoved | QuotaTimerSet | QuotaEnforced | Restored
    | NodeRegistered | NodeChanged | NodeRemoved
    | AppSubmitted | AppRejected | AppCharged | AppStateChanged | AppHeld | AppClosing | AppRemovalRequested
    | AppRemoved | AppExpired | GangTimerSet | GangCompleted
    | AskAdded | AskResized | Allocated | Reserved | Unreserved | Claimed | SwapBegun | SwapEnded
    | ReleaseRequested | ReleaseOverdue | AskEnded | AskNoticed | GroupWaits | Answered
    | NodeDrained | NodeHealthChanged | GangAdded | GangEnded | AskUpdated | DependencyMet | Planned | PlanEnded
    | PastUsage
)  # fmt: skip
