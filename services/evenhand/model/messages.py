"""What the scheduler publishes.

Their Avro bodies stay as released. A field added since then has a default, and travels in a header of the record.
"""

from typing import Literal, TypeAlias

from evenhand.model.commands import TerminationType
from evenhand.model.quantities import Resource
from evenhand.model.record import Record

Phase: TypeAlias = Literal["REQUESTED", "DONE"]
EventType: TypeAlias = Literal["REQUEST", "APP", "NODE", "QUEUE", "USERGROUP"]
ChangeType: TypeAlias = Literal["NONE", "SET", "ADD", "REMOVE"]
ChangeDetail: TypeAlias = Literal[
    "DETAILS_NONE",
    "REQUEST_CANCEL", "REQUEST_ALLOC", "REQUEST_TIMEOUT",
    "APP_ALLOC", "APP_REQUEST", "APP_REJECT", "APP_NEW", "APP_ACCEPTED", "APP_RUNNING", "APP_COMPLETING",
    "APP_COMPLETED", "APP_FAILING", "APP_FAILED", "APP_RESUMING", "APP_EXPIRED",
    "APP_CANNOTRUN_QUEUE", "APP_RUNNABLE_QUEUE", "APP_CANNOTRUN_QUOTA", "APP_RUNNABLE_QUOTA",
    "NODE_DECOMISSION", "NODE_SCHEDULABLE", "NODE_ALLOC", "NODE_CAPACITY", "NODE_OCCUPIED", "NODE_RESERVATION",
    "QUEUE_CONFIG", "QUEUE_DYNAMIC", "QUEUE_TYPE", "QUEUE_MAX", "QUEUE_GUARANTEED", "QUEUE_APP", "QUEUE_ALLOC",
    "QUEUE_PREEMPTION",
    "ALLOC_CANCEL", "ALLOC_PREEMPT", "ALLOC_TIMEOUT", "ALLOC_REPLACED", "ALLOC_NODEREMOVED",
    "UG_USER_LIMIT", "UG_GROUP_LIMIT", "UG_APP_LINK", "UG_USER_RESOURCE", "UG_GROUP_RESOURCE",
]  # fmt: skip


class BaseMessage(Record, frozen=True, tag_field="kind", tag=True):
    partition: str
    sequence: int
    timestamp_nano: int


class GangPlace(Record, frozen=True):
    """Where a member stands in its gang."""

    gang_key: str  # The gang's key.
    rank: int  # Its place among the members, from 0.
    size: int  # The number of members.
    first_node_id: str  # The node of rank 0, where the others can meet.
    first_node_address: str | None = None  # That node's attribute evenhand.address.
    first_allocation_id: int = 0  # The allocationID of rank 0 in this attempt.


class Allocation(BaseMessage, frozen=True):
    application_id: str
    allocation_key: str
    allocation_id: int
    user: str
    queue: str
    node_id: str
    resource: Resource
    placeholder: bool
    task_group: str | None
    tags: dict[str, str]
    attempt: int = 1  # Counts the job's runs from 1. A job that is requeued runs again.
    ends_by_nano: int | None = None  # When its time limit is reached, in nanoseconds since the Unix epoch.
    devices: dict[str, tuple[int, ...]] = {}  # By resource type, the indices of the node's devices that it takes.
    gang: GangPlace | None = None  # Its place in its gang.
    job_id: int | None = None  # The allocationID in the job's Reply, if that is not this one's.


class Preemptor(Record, frozen=True):
    allocation_key: str
    application_id: str
    queue: str


class Release(BaseMessage, frozen=True):
    application_id: str
    allocation_key: str
    allocation_id: int
    queue: str
    node_id: str | None
    resource: Resource
    termination_type: TerminationType
    phase: Phase
    message: str
    exit_code: int | None
    deadline_nano: int | None
    preemptor: Preemptor | None
    user: str = ""  # The user who owns the application. Empty if release 0.1 published this.
    tags: dict[str, str] = {}  # The ask's labels.
    requeued: bool = False  # Whether the job will wait for another attempt.
    attempt: int = 1  # The attempt that ends, from 1.
    job_id: int | None = None  # The allocationID in the job's Reply, if that is not this one's.


class LiveAllocation(Record, frozen=True):
    application_id: str
    allocation_key: str
    allocation_id: int
    user: str
    queue: str
    node_id: str
    resource: Resource
    placeholder: bool
    task_group: str | None
    tags: dict[str, str]
    termination_type: TerminationType | None
    deadline_nano: int | None
    preemptor: Preemptor | None
    attempt: int = 1  # Counts the job's runs from 1. A job that is requeued runs again.
    ends_by_nano: int | None = None  # When its time limit is reached, in nanoseconds since the Unix epoch.
    devices: dict[str, tuple[int, ...]] = {}  # By resource type, the indices of the node's devices that it takes.
    gang: GangPlace | None = None  # Its place in its gang.
    job_id: int | None = None  # The allocationID in the job's Reply, if that is not this one's.

    def as_allocation(self, partition: str, sequence: int, timestamp_nano: int) -> Allocation:
        own = Allocation.__struct_fields__[len(BaseMessage.__struct_fields__) :]
        return Allocation(partition, sequence, timestamp_nano, *(getattr(self, field) for field in own))


class NodeState(BaseMessage, frozen=True):
    """All that is live on a node. A list too long for one record goes on in the next NodeState, and `more` says so."""

    node_id: str
    registered: bool
    allocations: tuple[LiveAllocation, ...]
    more: bool = False
    command_id: str | None = None  # of the SyncNode


class EventRecord(BaseMessage, frozen=True):
    type: EventType
    object_id: str
    reference_id: str
    event_change_type: ChangeType
    event_change_detail: ChangeDetail
    message: str
    resource: Resource


class AskState(Record, frozen=True):
    """How an ask stands in its newest attempt. Its messages are made anew, and a `sequence` of 0 is not known."""

    application_id: str
    allocation_key: str
    allocation_id: int
    job_id: int  # The allocationID in the Reply with which its job was accepted.
    gang_key: str | None  # The key of its gang.
    rank: int  # Its place among the gang's members, from 0.
    user: str  # The user who owns the application.
    resource: Resource  # Its size. Amounts by resource type; vcore is in thousandths of a core.
    attempt: int  # Counts the job's runs from 1.
    live: bool  # Whether its job is live. A member may have ended before its gang.
    finished: bool  # Whether its job has run to its end: by its own Release, with any exit code, or to its time limit.
    allocation: Allocation | None = None  # If it has got a node.
    requested: Release | None = None  # If it has been asked to end, and has not yet.
    done: Release | None = None  # If it has ended.


class ApplicationState(Record, frozen=True):
    """A live application."""

    user: str  # The user who owns it.
    queue: str  # The queue that it is in.
    asked_queue: str  # The queue that it was submitted to, which placement rules may have replaced.
    state: str  # Such as RUNNING, or COMPLETING once all its asks have ended.


class QueryResult(Record, frozen=True):
    """How things stood when a Query was served."""

    sequence: int  # The last message on decisions that it takes into account.
    gangs: bool  # Whether the partition takes AskGang.
    producer: str | None = None  # The user of a producer's token, who is shown only their own jobs.
    application: ApplicationState | None = None  # The one that the Query names, if it is live.
    node_registered: bool = False  # Whether the node that the Query names is.
    asks: tuple[AskState, ...] = ()  # In the order of their allocationIDs.
    more: bool = False  # Whether the list goes on. Ask again, with the last allocationID as `after`.


class Reply(BaseMessage, frozen=True):
    command_id: str | None
    accepted: bool
    reason: str
    code: str = ""  # of a refusal: see `Refused`
    allocation_id: int | None = None  # of an accepted Ask
    topic: str | None = None  # where a refused command stands
    offset: int | None = None
    warnings: tuple[str, ...] = ()  # What the sender of an accepted command should know.
    result: QueryResult | None = None  # The answer to a Query.


Decision: TypeAlias = Allocation | Release | NodeState
Message: TypeAlias = Decision | EventRecord | Reply
