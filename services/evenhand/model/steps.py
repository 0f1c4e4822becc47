"""The one record of the feed.

Its codes are text and not Avro enums, so that a new one changes no schema. It grows only by fields with defaults, at
its end.
"""

from typing import Final

from evenhand.model.quantities import Resource
from evenhand.model.record import Record

ASKED: Final = "ASKED"
STARTED: Final = "STARTED"
STOP_REQUESTED: Final = "STOP_REQUESTED"
ENDED: Final = "ENDED"
REQUEUED: Final = "REQUEUED"


class JobStep(Record, frozen=True):
    """A step in the life of an ask, with all that is known of the ask at that moment."""

    id: str  # The same for a repeat of this record, and for no other.
    step: str  # ASKED, STARTED, STOP_REQUESTED, ENDED, or REQUEUED, which begins a later attempt.
    partition: str  # The pool of nodes.
    timestamp_nano: int  # When the scheduler decided it, in nanoseconds since the Unix epoch.
    application_id: str
    allocation_key: str
    allocation_id: int  # The number of this attempt of the ask, which is never reused.
    job_id: int  # The same for all attempts, and for all members of a gang.
    user: str  # The user who owns the application.
    queue: str  # The application's leaf queue.
    resource: Resource  # Amounts by type. In Avro vcore is in thousandths of a core, and in JSON in cores.
    tags: dict[str, str] = {}  # The ask's labels.
    priority: int = 0  # The ask's priority.
    attempt: int = 1  # Counts the job's runs from 1.
    gang_key: str | None = None  # The key of its gang.
    rank: int | None = None  # Its place among the gang's members, from 0.
    gang_size: int | None = None  # The number of the gang's members.
    placeholder: bool = False  # Whether it only holds room for a real ask of its task group.
    task_group: str | None = None  # What pairs real asks with placeholders.
    node_id: str | None = None  # Where it runs or ran.
    devices: dict[str, tuple[int, ...]] = {}  # By resource type, the indices of the node's devices that it takes.
    asked_nano: int = 0  # The time from which its age counts.
    started_nano: int | None = None  # When this attempt got its node.
    ends_by_nano: int | None = None  # When its time limit is reached.
    termination_type: str | None = None  # As in a Release.
    cause: str | None = None  # Why it was asked to stop, or else why it ended.
    message: str = ""  # The reason in words, from the scheduler or from the command.
    deadline_nano: int | None = None  # By when it was asked to stop.
    exit_code: int | None = None  # From the command that ended it.
    requeued: bool = False  # Whether the job will wait for another attempt.
    preemption_rule: str | None = None  # The rule under which it was preempted.
    preemptor_allocation_key: str | None = None  # The ask for which it was preempted.
    preemptor_application_id: str | None = None  # That ask's application.
    preemptor_queue: str | None = None  # That ask's queue.
    actor: str | None = None  # Who sent the command behind this step.
    truncated: bool = False  # Whether tags and message were left out, to fit the size limit of a record.
