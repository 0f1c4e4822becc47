"""A validated configuration. These records are journalled, so they are flat: Avro schemas here never recurse."""

from typing import Final, Literal

from msgspec import field

from evenhand.model.quantities import NOTHING, Resource
from evenhand.model.record import Record

FIXED_TAG: Final = "fixedtag."  # Begins the name of a property that fixes the tag which the rest of it names.


class Properties(Record, frozen=True):
    """The properties that one queue sets. None is "not set"; a bad value has become the default. Times are in ns."""

    sort_fair: bool | None = None
    sort_by_priority: bool | None = None
    priority_fence: bool | None = None
    priority_offset: int | None = None
    preemption_policy: Literal["default", "fence", "disabled"] | None = None
    preemption_delay: int | None = None
    min_runtime: int | None = None  # 0: none
    grace: int | None = None
    release_overdue: bool | None = None
    quota_delay: int | None = None  # 0: off
    written: dict[str, str] = {}  # all of them as typed, unknown ones too
    extra: dict[str, int | str] = {}  # The parsed values of the properties that have no field above, by name.


class Acl(Record, frozen=True):
    everyone: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Limit(Record, frozen=True):
    """What one user or group (or `*`) may have beneath a queue."""

    subject: Literal["user", "group"]
    name: str
    max_resources: Resource = field(default_factory=lambda: NOTHING)  # msgspec cannot put one in a JSON schema.
    max_applications: int = 0


class Template(Record, frozen=True):
    max: Resource = NOTHING
    guaranteed: Resource = NOTHING
    max_applications: int = 0
    properties: Properties = Properties()


class QueueSettings(Record, frozen=True):
    """One queue's own settings. A `max` or `guaranteed` of only zeros is empty; other zeros stay."""

    leaf: bool = True
    max: Resource = NOTHING
    guaranteed: Resource = NOTHING
    max_applications: int = 0
    properties: Properties = Properties()
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    limits: tuple[Limit, ...] = ()  # in the order of the file
    template: Template | None = None  # None if absent or empty


class Filter(Record, frozen=True):
    deny: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class RuleStep(Record, frozen=True):
    name: Literal["provided", "user", "tag", "fixed"]
    create: bool = False
    value: str = ""  # in lower case
    filter: Filter = Filter()


class Rule(Record, frozen=True):
    """A placement rule, then its parent rule, then that one's parent."""

    steps: tuple[RuleStep, ...]


class PartitionSettings(Record, frozen=True):
    rules: tuple[Rule, ...] = ()  # empty: `provided`, without `create`
    preemption: bool = True
    quota_preemption: bool = False
    binpacking: bool = False
    weights: dict[str, float] = {}  # empty: vcore 1, memory 1
    own_rules: bool = False  # Root has `scheduling.rules: evenhand`.
    packing: bool = False  # It has that, and there is no `nodesortpolicy`.


class PartitionConfig(Record, frozen=True):
    name: str  # in lower case
    settings: PartitionSettings
    queues: dict[str, QueueSettings]  # by path, depth first in the order of the file


class Config(Record, frozen=True):
    text: str  # the bare queues.yaml, taken out of any wrapper
    partitions: tuple[PartitionConfig, ...]
    warnings: tuple[str, ...] = ()
