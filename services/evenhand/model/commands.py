"""What producers, nodes and operators ask of the scheduler. Durations are seconds."""

from operator import attrgetter
from typing import Annotated, Any, Final, Literal, TypeAlias, final

from msgspec import Meta

from evenhand.model import limits
from evenhand.model.quantities import Resource
from evenhand.model.record import Count, Devices, Int32, Int64, Name, Names, Record, Seconds, Selector, Tags, Text

Role: TypeAlias = Literal["reader", "producer", "node", "operator"]
GangStyle: TypeAlias = Literal["Soft", "Hard"]
TerminationType: TypeAlias = Literal[
    "STOPPED_BY_RM", "TIMEOUT", "PREEMPTED_BY_SCHEDULER", "PLACEHOLDER_REPLACED", "NODE_REMOVED"
]


class Sender(Record, frozen=True, forbid_unknown_fields=True):
    """Who the gateway found the sender to be. The user of a `node` is its node ID."""

    user: Name
    role: Role
    groups: Names = ()


class BaseCommand(
    Record, frozen=True, kw_only=True, tag_field="kind", tag=True, forbid_unknown_fields=True, omit_defaults=True
):
    """A command without a `sender` is trusted: only its topic limits what it may do."""

    command_id: Name | None = None
    actor: Name | None = None
    sender: Sender | None = None


class Configure(BaseCommand, frozen=True):
    config: str
    message: Text | None = None  # Why it is changed, for the audit trail.


class RegisterNode(BaseCommand, frozen=True):
    node_id: Name
    capacity: Resource
    attributes: Tags = {}
    schedulable: bool = True
    lease: Seconds | None = None
    devices: Devices = {}  # By resource type, the number of devices among which the capacity is split evenly.
    taints: Names = ()  # The node suits only jobs that list all of these in their tolerations.


class UpdateNode(BaseCommand, frozen=True):
    node_id: Name
    capacity: Resource | None = None
    attributes: Tags | None = None
    schedulable: bool | None = None
    occupied: Resource | None = None
    devices: Devices | None = None  # The new number of devices by resource type.
    taints: Names | None = None  # The new taints.


class Heartbeat(BaseCommand, frozen=True):
    node_id: Name


class SyncNode(BaseCommand, frozen=True):
    node_id: Name


class RemoveNode(BaseCommand, frozen=True):
    node_id: Name
    message: Text | None = None


class DrainNode(BaseCommand, frozen=True):
    """Keeps new work off a node, even if it is removed and comes back. Topic: commands.nodes."""

    node_id: Name  # The node.
    drained: bool = True  # False ends the drain.
    evict_after: Seconds | None = None  # After so many seconds, the work that is left is evicted.
    reason: Text | None = None  # Why, for the audit trail.


class SubmitApplication(BaseCommand, frozen=True):
    application_id: Name
    user: Name
    queue: Text = ""
    groups: Names = ()
    tags: Tags = {}
    placeholder_ask: Resource | None = None
    gang_style: GangStyle = "Soft"
    placeholder_timeout: Seconds = 900.0
    completing_timeout: Seconds = 30.0


class RemoveApplication(BaseCommand, frozen=True):
    application_id: Name
    graceful: bool = False
    message: Text | None = None


class JobSpec(Record, frozen=True, kw_only=True):
    """The terms of a job, which is a single ask or a whole gang."""

    time_limit: Seconds | None = None  # After running for so many seconds, the job is asked to end.
    requeue: Count = 0  # How many times it waits again after it is preempted or evicted, or loses a node.
    held: bool = False  # A held job keeps its age and is passed over.
    after: Names = ()  # The keys of the asks or gangs that must first have run and succeeded.
    tolerations: Names = ()  # The taints that its nodes may have.


class AskSpec(JobSpec, frozen=True):
    """What an ask wants. The command and the fact `AskAdded` both extend it, so a field is declared only here."""

    application_id: Name
    allocation_key: Name
    resource: Resource
    priority: Int32 = 0
    task_group: Text | None = None
    placeholder: bool = False
    originator: bool = False
    allow_preempt_self: bool = True
    allow_preempt_other: bool = True
    required_node: Name | None = None
    node_selector: Selector = {}
    tags: Tags = {}


ASK_SPEC_FIELDS: Final = AskSpec.__struct_fields__
_spec_values: Final = attrgetter(*ASK_SPEC_FIELDS)


def spec_of(ask: AskSpec) -> dict[str, Any]:
    """The fields of `AskSpec`, as arguments for another record that extends it."""
    return dict(zip(ASK_SPEC_FIELDS, _spec_values(ask), strict=True))


class _AskCommand(AskSpec, frozen=True, kw_only=True):
    """A record can extend only one other, so this repeats the fields of `BaseCommand`."""

    command_id: Name | None = None
    actor: Name | None = None
    sender: Sender | None = None


class Ask(_AskCommand, frozen=True, tag_field="kind", tag=True, forbid_unknown_fields=True, omit_defaults=True):
    node_id: Name | None = None


class GangMember(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One ask of a gang. Its rank is its place in the list."""

    allocation_key: Name
    resource: Resource  # The member's size. Amounts by resource type; vcore is in thousandths of a core.
    tags: Tags = {}  # Labels of this member, besides the gang's.
    node_selector: Selector = {}  # For each node attribute, the values that this member accepts.


class _GangCommand(JobSpec, frozen=True, kw_only=True):
    """Like `_AskCommand`."""

    command_id: Name | None = None
    actor: Name | None = None
    sender: Sender | None = None


class AskGang(_GangCommand, frozen=True, tag_field="kind", tag=True, forbid_unknown_fields=True, omit_defaults=True):
    """Asks for several allocations that start together or not at all. Topic: commands.workload."""

    application_id: Name
    gang_key: Name  # The gang's key. Gangs and asks share one name space.
    # The asks, in the order of their ranks.
    members: Annotated[tuple[GangMember, ...], Meta(min_length=1, max_length=limits.GANG_MEMBERS_MAX)]
    same_attribute: Name | None = None  # All of its nodes have one value of this attribute.
    one_per_node: bool = False  # Whether each member needs a node of its own.
    priority: Int32 = 0  # A higher priority is placed first and preempted last.
    allow_preempt_self: bool = True  # False makes it a last choice as a victim.
    allow_preempt_other: bool = True  # Whether it may preempt others.
    node_selector: Selector = {}  # For each node attribute, the values that all members accept.
    tags: Tags = {}  # Labels of all members.


class UpdateAsk(BaseCommand, frozen=True):
    """Changes the terms of a live ask or gang. Topic: commands.workload."""

    application_id: Name
    allocation_key: Name  # The key of the ask, or of the gang.
    priority: Int32 | None = None  # The new priority.
    held: bool | None = None  # True holds the job, and false lets it go on.
    time_limit: Seconds | None = None  # The new time limit, in seconds from the job's start.


class Release(BaseCommand, frozen=True):
    application_id: Name
    allocation_key: Name
    termination_type: TerminationType = "STOPPED_BY_RM"
    graceful: bool = False
    message: Text | None = None
    exit_code: Int32 | None = None
    allocation_id: Int64 | None = None
    node_id: Name | None = None


class Query(BaseCommand, frozen=True):
    """Asks how jobs stand, and changes nothing. Its Reply has the `result`. Topic: as for Release."""

    application_id: Name | None = None  # Only this application's asks. The result describes it too.
    keys: Names | None = None  # The jobs with these keys, live or recently ended. Without it, those that are live.
    node_id: Name | None = None  # Only allocations on this node.
    requested: bool = False  # Only allocations that have been asked to end.
    after: Int64 = 0  # Only higher allocationIDs, to go on after a result that has `more`.


Command: TypeAlias = (
    Configure
    | RegisterNode
    | UpdateNode
    | Heartbeat
    | SyncNode
    | RemoveNode
    | DrainNode
    | SubmitApplication
    | RemoveApplication
    | Ask
    | AskGang
    | UpdateAsk
    | Release
    | Query
)


@final
class Unreadable(Record, frozen=True):
    """Stands for a record that is no valid command, so that it is answered in its turn."""

    reason: str
    code: str = "unreadable"
    command_id: str | None = None


class Delivery(Record, frozen=True):
    """A command and where it was read. The engine refuses one that came on another command's topic."""

    command: Command | Unreadable
    topic: str | None = None  # as in `model.topics`, without the prefix
    offset: int | None = None
