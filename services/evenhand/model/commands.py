"""What producers, nodes and operators ask of the scheduler. Durations are seconds."""

from operator import attrgetter
from typing import Any, Final, Literal, TypeAlias

from evenhand.model.quantities import Resource
from evenhand.model.record import Int32, Int64, Name, Names, Record, Seconds, Selector, Tags, Text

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


class RegisterNode(BaseCommand, frozen=True):
    node_id: Name
    capacity: Resource
    attributes: Tags = {}
    schedulable: bool = True
    lease: Seconds | None = None


class UpdateNode(BaseCommand, frozen=True):
    node_id: Name
    capacity: Resource | None = None
    attributes: Tags | None = None
    schedulable: bool | None = None
    occupied: Resource | None = None


class Heartbeat(BaseCommand, frozen=True):
    node_id: Name


class SyncNode(BaseCommand, frozen=True):
    node_id: Name


class RemoveNode(BaseCommand, frozen=True):
    node_id: Name
    message: Text | None = None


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


class AskSpec(Record, frozen=True):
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


class Release(BaseCommand, frozen=True):
    application_id: Name
    allocation_key: Name
    termination_type: TerminationType = "STOPPED_BY_RM"
    graceful: bool = False
    message: Text | None = None
    exit_code: Int32 | None = None
    allocation_id: Int64 | None = None
    node_id: Name | None = None


Command: TypeAlias = (
    Configure
    | RegisterNode
    | UpdateNode
    | Heartbeat
    | SyncNode
    | RemoveNode
    | SubmitApplication
    | RemoveApplication
    | Ask
    | Release
)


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
