"""What one can ask the audit. A question is flat, so that it is also the query string of its route.

A moment is nanoseconds, or a text for `times.parse_time`, in UTC unless it names a zone. Without `at` or `until` a
question is about the newest history. Either may be `before:17`: just before the allocation with that `allocationID` was
preempted. A window includes both of its ends. A queue stands for its whole subtree. A `tag` is `NAME=VALUE`, or
`NAME` for any value, and all that are given must match.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Generic, Literal, TypeAlias, TypeVar, get_args

import msgspec
from msgspec import Meta

from evenhand.audit import answers
from evenhand.audit.answers import Page, Row
from evenhand.model.errors import Refused
from evenhand.model.messages import ChangeDetail, EventRecord
from evenhand.model.record import Record, Text
from evenhand.present.times import checked_moment, format_time

PAGE_ROWS_MAX: Final = 10_000

Result = TypeVar("Result", covariant=True)
Moment: TypeAlias = Annotated[str, Meta(max_length=100)] | int | None
AskFilter: TypeAlias = Literal[
    answers.AskState, "ALLOCATED"
]  # ALLOCATED is RUNNING or RELEASING: what `running` counts
TagFilters: TypeAlias = Annotated[tuple[Text, ...], Meta(max_length=10)]


class Question(Record, Generic[Result], frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Listing(Question[Page[Row]], frozen=True, kw_only=True):
    """`cursor` is the `next` of the page before. All pages of a listing are about the same moment or window."""

    limit: Annotated[int, Meta(ge=1, le=PAGE_ROWS_MAX)] = 100
    cursor: Text | None = None


class Queues(Listing[answers.QueueRow], frozen=True, kw_only=True):
    """The queue tree, depth first."""

    at: Moment = None
    queue: Text | None = None


class Nodes(Listing[answers.NodeRow], frozen=True, kw_only=True):
    """The registered nodes, by ID. With `name`, only those whose ID contains that text."""

    at: Moment = None
    name: Text | None = None
    state: answers.LiveNodeStatus | None = None


class Apps(Listing[answers.AppRow], frozen=True, kw_only=True):
    """The live applications, and with `ended` the others too, in the order of submission."""

    at: Moment = None
    queue: Text | None = None
    user: Text | None = None
    state: answers.AppStatus | None = None
    ended: bool = False
    tag: TagFilters = ()


class Asks(Listing[answers.AskRow], frozen=True, kw_only=True):
    """The live asks and allocations, and with `ended` the others too, in the order of arrival.

    With `jobs` there is one row for each job: its latest attempt, and a gang as a whole.
    """

    at: Moment = None
    queue: Text | None = None
    app: Text | None = None
    node: Text | None = None
    user: Text | None = None
    state: AskFilter | None = None
    reason: answers.Reason | None = None
    ended: bool = False
    tag: TagFilters = ()
    jobs: bool = False
    gang: Text | None = None  # only the members of the gangs with this key


class Search(Listing[Row], frozen=True, kw_only=True):
    since: Moment = None
    until: Moment = None
    app: Text | None = None
    key: Text | None = None
    queue: Text | None = None
    node: Text | None = None
    user: Text | None = None
    tag: TagFilters = ()
    newest_first: bool = False


class Events(Search[EventRecord], frozen=True, kw_only=True):
    """EventRecords that pass every filter. A name also finds the events of the asks concerned."""

    detail: ChangeDetail | None = None
    after: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0  # a `sequence`


class Preemptions(Search[answers.PreemptionRow], frozen=True, kw_only=True):
    """A row for each victim. A name matches the victim or its preemptor."""

    victim: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None  # an `allocationID`
    from_queue: Text | None = None  # only victims in this queue


class Takings(Listing[answers.Taking], frozen=True, kw_only=True):
    """Which queue preempted which, most victims first."""

    since: Moment = None
    until: Moment = None
    app: Text | None = None
    key: Text | None = None
    queue: Text | None = None
    node: Text | None = None
    user: Text | None = None
    tag: TagFilters = ()
    from_queue: Text | None = None  # only victims in this queue


class QueueHistory(Listing[answers.Sample], frozen=True, kw_only=True):
    """A queue's usage, demand and settings at each change.

    If usage changed more than `points` times, it is sampled at that many even steps. Changes of settings always show.
    """

    queue: Text
    since: Moment = None
    until: Moment = None
    points: Annotated[int, Meta(ge=2, le=2000)] | None = None


class Report(Listing[Row], frozen=True, kw_only=True):
    """`month`, such as `2026-12` or `last`, stands for a window. It, times and days are in `zone`, by default UTC."""

    since: Moment = None
    until: Moment = None
    month: Text | None = None
    zone: Text | None = None
    queue: Text | None = None


class Usage(Report[answers.UsageRow], frozen=True, kw_only=True):
    """Resource-hours.

    `by` joins with commas any of `queue`, `user`, `app`, `day`, `week`, `month`, `tag:NAME`, `node:ATTRIBUTE`
    and `rule`, the rule of preemption by which the allocation was lost, if it was.
    """

    by: Text = "queue"
    app: Text | None = None
    user: Text | None = None
    tag: TagFilters = ()


class Waits(Report[answers.WaitRow], frozen=True, kw_only=True):
    """Percentiles of the time from ask to allocation.

    `by` joins with commas any of `queue`, `size`, `size:TYPE`, `user`, `app`, `day`, `week`, `month` and `tag:NAME`.
    """

    by: Text = "queue,size"
    app: Text | None = None
    user: Text | None = None
    tag: TagFilters = ()


class Shortfalls(Report[answers.Shortfall], frozen=True, kw_only=True):
    """The periods in which a queue had demand yet stayed below its guarantee."""


class Excesses(Report[answers.Excess], frozen=True, kw_only=True):
    """The periods in which a queue held more of a type than its guarantee."""


class Configurations(Listing[answers.ConfigurationRow], frozen=True, kw_only=True):
    """Each queues.yaml that was applied, newest first: the first is the one in force at `at`.

    With `changes`, each has its difference from the one before.
    """

    at: Moment = None
    since: Moment = None
    changes: bool = False


class Names(Listing[answers.NameRow], frozen=True, kw_only=True):
    """The names that contain `text`, in any case. Of applications and asks, the live and the newest are searched."""

    text: Text
    at: Moment = None


class Why(Question[answers.Story], frozen=True):
    """A job's story. It has the newest `limit` lives, each with its newest `limit` stretches of waiting (0: all).

    If no ask has this key but an application has it as its ID, the story is of `limit` of its jobs, live ones first.
    The `outlook` of a waiting job takes a simulation, which one who asks often may do without.
    """

    key: Text
    at: Moment = None
    limit: Annotated[int, Meta(ge=0, le=PAGE_ROWS_MAX)] = 20
    outlook: bool = True


class DescribeQueue(Question[answers.QueueDetail], frozen=True):
    """A queue with its settings, children and latest events."""

    queue: Text
    at: Moment = None


class DescribeNode(Question[answers.NodeDetail], frozen=True):
    """A node with its allocations, reservations and latest events."""

    node: Text
    at: Moment = None


class DescribeApp(Question[answers.AppDetail], frozen=True):
    """An application with its timeline and latest events."""

    app: Text
    at: Moment = None


class Overview(Question[answers.Summary], frozen=True):
    """Utilisation, waiting asks by reason and the latest preemptions."""

    at: Moment = None


class Lag(Question[answers.Freshness], frozen=True):
    """How far history reaches."""


ROUTES: Final[Mapping[type[Question[Any]], str]] = {
    Queues: "queues", Nodes: "nodes", Apps: "apps", Asks: "asks", Events: "events", Preemptions: "preemptions",
    Takings: "takings", QueueHistory: "history", Usage: "usage", Shortfalls: "shortfalls",
    Configurations: "configurations", Why: "why", DescribeQueue: "queue", DescribeNode: "node", DescribeApp: "app",
    Overview: "overview", Lag: "lag", Names: "names", Waits: "waits", Excesses: "excesses",
}  # fmt: skip

Asked = TypeVar("Asked", bound=Question[Any])


def answer_type(kind: type[Question[Result]]) -> type[Result]:
    """What to decode the answer as, such as `Page[QueueRow]`."""
    (argument,) = get_args(vars(kind)["__orig_bases__"][0])
    return Page[argument] if issubclass(kind, Listing) else argument  # type: ignore[valid-type,return-value]


def to_parameters(question: Question[Any]) -> dict[str, Any]:
    """The question as a query string's parameters. Each is a text, or a list of texts if it is to be repeated."""
    fields: dict[str, Any] = msgspec.to_builtins(question)
    for name, value in fields.items():
        if name in ("at", "since", "until") and isinstance(value, int):
            fields[name] = format_time(checked_moment(value))
        elif isinstance(value, tuple | list):
            fields[name] = list(value)
        else:
            fields[name] = str(value).lower() if isinstance(value, bool) else str(value)
    return fields


def from_parameters(kind: type[Asked], parameters: Mapping[str, object]) -> Asked:
    """The question with these fields, checked. They have their JSON names, and may all be texts or lists of texts."""
    fields = {name: _joined(name, value) for name, value in parameters.items()}
    try:
        # By way of JSON, which has no room for half a surrogate pair: the databases have none either.
        question: Asked = msgspec.json.decode(msgspec.json.encode(fields), type=kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Refused(f"bad {ROUTES[kind]} query: {error}".replace("`$.", "`")) from None
    return question


def _joined(name: str, given: object) -> object:
    """The value of a parameter that may have been repeated."""
    values = list(given) if isinstance(given, tuple | list) else [given]
    if name == "tag":
        return values
    if name == "by" and all(isinstance(value, str) for value in values):
        return ",".join(map(str, values))
    if not values or any(value != values[0] for value in values):
        raise Refused(f"{name[:80]!r} takes one value, and was given {len(values)}")
    return values[0]
