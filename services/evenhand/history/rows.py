"""The rows of history. `tables` makes a table of each class, with a column for each field.

Times are nanoseconds. A row held from `from_ns` up to, but without, `to_ns`, which is None while it still holds.
A batch has one time, so a row may begin and end at the same instant; `ordinal` counts a partition's happenings across
all tables, and gives their order. The first two fields of every row are its primary key.
"""

from typing import Any

import msgspec

from evenhand.model.quantities import Resource
from evenhand.model.settings import PartitionSettings, QueueSettings


class Row(msgspec.Struct, gc=False):
    partition: str


class Position(Row):
    """How far a partition's history goes. Its key is the partition alone."""

    rebuilds: int = 0
    log_id: str = ""
    entry: int = 0
    journal_offset: int = 0
    events_offset: int = 0
    event_sequence: int = 0
    ordinal: int = 0
    first_ns: int | None = None  # of the first entry with a fact
    time_ns: int = 0
    digest: int = 0  # of the last entry, as in `journal.Position`. Release 0.1 kept none.


class Event(Row):
    """An EventRecord, and what it concerns, directly or through its ask or application.

    Events are most of history, so a row leaves out what can be had elsewhere. The view `events` puts it back.
    """

    sequence: int
    time_ns: int
    allocation_id: int | None = None
    type: str = ""
    object_id: str | None = None  # None stands for `node_id` in a NODE event, and for `application_id` in any other.
    reference_id: str | None = None  # None stands for the ask's key.
    change_type: str = ""
    change_detail: str = ""
    message: str = ""
    resource: Resource | None = None  # None stands for the ask's first size.
    queue: str | None = None
    application_id: str | None = None
    user_name: str | None = None
    node_id: str | None = None
    paired: bool = False  # The row also stands for the next event, the NODE_ALLOC that tells the node's side of it.


class Span(Row):
    ordinal: int
    from_ns: int
    to_ns: int | None


class Configuration(Span):
    text: str
    settings: PartitionSettings
    actor: str | None
    message: str = ""


class Queue(Span):
    """One version of a queue's settings. It drains if it or an ancestor is `left_out`."""

    path: str
    parent: str | None
    leaf: bool
    dynamic: bool
    left_out: bool
    guaranteed: Resource
    maximum: Resource  # as configured, so empty for root: see `Capacity`
    settings: QueueSettings


class QueueUsage(Span):
    """What is beneath a queue after a batch. `preempting` and `placeholder` are parts of `allocated`."""

    path: str
    allocated: Resource
    pending: Resource
    preempting: Resource
    placeholder: Resource
    allocations: int
    waiting_asks: int
    applications: int


class Capacity(Span):
    """The sum of all nodes after a batch, which is root's maximum."""

    capacity: Resource
    nodes: int


class Node(Span):
    """One version of a node. The last version of one that was removed has `end_ordinal` and what follows it."""

    node_id: str
    registered_ns: int
    capacity: Resource
    occupied: Resource
    attributes: dict[str, str]
    schedulable: bool
    lapsed: bool
    lease_ns: int | None
    actor: str | None
    end_ordinal: int | None = None
    end_cause: str | None = None  # NODE_REMOVED or LEASE_EXPIRED
    end_message: str | None = None
    end_actor: str | None = None
    devices: dict[str, int] = {}
    taints: tuple[str, ...] = ()


class Drain(Span):
    """The drain of a node ID, registered or not. When its time to evict comes, a row without `evict_ns` follows."""

    node_id: str
    evict_ns: int | None
    reason: str
    actor: str | None
    end_ordinal: int | None = None  # Only if the drain was lifted.


class Quarantine(Span):
    node_id: str
    until_ns: int  # As it was set. The row may end sooner.
    reason: str


class PastUsage(Span):
    """The account of a queue, or of a user in a leaf, as in `facts.PastUsage`."""

    path: str
    user_name: str | None
    average: float
    share: float
    time_ns: int
    half_life_ns: int


class Application(Row):
    """One life of an application, from its submission until it left its queue."""

    application_number: int
    ordinal: int
    from_ns: int
    to_ns: int | None
    application_id: str
    queue: str | None  # None if it was rejected
    requested_queue: str
    user_name: str
    user_groups: tuple[str, ...]
    tags: dict[str, str]
    actor: str | None
    state: str  # the latest: an `AppState`, REJECTED or REMOVED
    placeholder_ask: Resource
    hard: bool = False
    placeholder_timeout_ns: int | None = None
    completing_timeout_ns: int | None = None
    rejection: str | None = None
    charged_group: str | None = None
    gang_completed_ns: int | None = None
    removal_requested_ns: int | None = None  # by a graceful RemoveApplication
    removal_ordinal: int | None = None
    removal_actor: str | None = None
    end_ordinal: int | None = None
    end_actor: str | None = None


class ApplicationState(Span):
    """The state in which an application ended is a row that begins and ends at that instant."""

    application_number: int
    application_id: str
    state: str


class Hold(Span):
    """Application counts held all of an application's asks. Each `by_` names the full queue."""

    application_number: int
    application_id: str
    by_queue: str | None
    by_user_limit: str | None
    by_group_limit: str | None


class Ask(Row):
    """One life of an allocation key, from the ask to its `DONE`.

    Each attempt of a job is a life of its own. The fields that `AskSize` has too are the latest; if any was changed,
    the ask is `resized`, and `AskSize` has them all. The `request_` fields tell of a requested release, the `end_`
    fields of the end.
    """

    allocation_id: int
    ordinal: int
    from_ns: int
    to_ns: int | None
    allocation_key: str
    application_id: str
    application_number: int
    queue: str
    user_name: str
    resource: Resource
    group_id: int
    created_ns: int
    priority: int
    task_group: str | None
    placeholder: bool
    originator: bool
    allow_preempt_self: bool
    allow_preempt_other: bool
    required_node: str | None
    node_selector: dict[str, tuple[str, ...]]
    tags: dict[str, str]
    actor: str | None
    resized: bool = False
    allocated_ns: int | None = None
    allocated_ordinal: int | None = None
    node_id: str | None = None
    adopted: bool = False
    termination_type: str | None = None  # set by the request, or else by the end
    requested_ns: int | None = None
    request_ordinal: int | None = None
    request_cause: str | None = None
    request_message: str | None = None
    request_actor: str | None = None
    deadline_ns: int | None = None
    overdue_ns: int | None = None
    end_ordinal: int | None = None
    end_cause: str | None = None
    end_message: str | None = None
    end_actor: str | None = None
    exit_code: int | None = None
    other_fields: dict[str, Any] = {}  # Those of `AskSpec` that have no column, unless they have their defaults.
    time_limit: float | None = None  # Seconds. It may be the queue's.
    requeue: int = 0
    held: bool = False
    job_id: int | None = None  # Its job's first `allocation_id`. The first attempt of a single ask has None.
    attempt: int = 1
    gang_key: str | None = None
    rank: int | None = None
    devices: dict[str, tuple[int, ...]] | None = None
    request_requeue: bool = False  # Whether the job was to wait again, when it was asked to end.
    moves_to: str | None = None
    requeued: bool = False  # Whether its next attempt began when it ended.


class AskSize(Span):
    """Each version of an ask that was resized or updated, the first too (which has the ask's own `ordinal`)."""

    allocation_id: int
    resource: Resource
    group_id: int
    actor: str | None
    priority: int = 0
    held: bool = False
    time_limit: float | None = None
    requeue: int = 0


class Gang(Span):
    """The job of an AskGang, through all of its attempts."""

    job_id: int
    gang_key: str
    application_id: str
    size: int
    same_attribute: str | None
    one_per_node: bool
    actor: str | None


class Dependency(Span):
    """An ask waited for a job in its `after` to succeed."""

    allocation_id: int
    after_key: str


class Plan(Span):
    """One version of the plan of a job, which its first ask stands for. The rest is as in `facts.Planned`."""

    allocation_id: int
    starts_ns: int | None
    since_ns: int
    moved_ns: int
    seniority: float
    nodes: tuple[str, ...]


class Reservation(Span):
    """A node kept for a waiting ask. A reservation that becomes a claim ends, and the claim begins."""

    allocation_id: int
    allocation_key: str
    node_id: str
    kind: str  # RESERVATION, CLAIM or SWAP
    placeholder_id: int | None = None  # of a swap: the placeholder's `allocation_id`
    placeholder_key: str | None = None


class GroupWait(Span):
    """Why the waiting asks of a group waited. It ends with the next reason, or when the group's last ask leaves."""

    group_id: int
    code: str
    subject: str
    no_preemption: str


class Preemption(Span):
    """One victim, from the request to its `DONE`. `claimant_` is the queue that took, `victim_` the one that gave."""

    rule: str
    deadline_ns: int
    allocation_id: int
    allocation_key: str
    application_id: str
    queue: str
    user_name: str
    node_id: str | None
    resource: Resource
    allocated_ns: int | None
    preemptor_id: int | None
    preemptor_key: str | None
    preemptor_application_id: str | None
    preemptor_user_name: str | None
    claimant_queue: str
    claimant_used: Resource
    claimant_leaving: Resource
    claimant_guaranteed: Resource
    claimant_maximum: Resource
    victim_queue: str
    victim_used: Resource
    victim_leaving: Resource
    victim_guaranteed: Resource
    victim_maximum: Resource


# The rest are written by `evenhand prune`.


class Pruning(Row):
    """What had ended by `before_ns` is gone, or is being removed if it is not `finished`. Its key is the partition."""

    checkpoint_id: str
    entry: int
    before_ns: int
    dimensions: tuple[str, ...]  # Those of `DailyUsage.labels`, which the next prune keeps too.
    finished: bool = True


class DailyUsage(Row):
    """Resource-hours of one type in a day, or in the part of it that one prune covered. Rows are only ever added."""

    number: int
    from_ns: int
    to_ns: int
    queue: str
    user_name: str
    labels: dict[str, str | None]  # by dimension, such as `tag:centre`
    resource: str
    hours: float
    within_guarantee: float
    borrowed: float
    placeholder: float
    lost: float


class EndedApplication(Row):
    """The scheduler remembers it for a while yet, and the event with which it forgets it needs its queue and user."""

    application_number: int
    queue: str | None
    user_name: str
