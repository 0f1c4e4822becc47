"""The limits of users and groups, and how they must agree with their queue and with its ancestors' limits."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias

from evenhand.config.ceilings import Ceiling, check_within, lowered
from evenhand.config.document import Node
from evenhand.config.names import NAME_OF
from evenhand.config.reader import Reader
from evenhand.config.remarks import quoted
from evenhand.model.limits import CONFIG_LENGTH_MAX, NAME_LENGTH_MAX
from evenhand.model.settings import Limit

_KEYS: Final = ("limit", "users", "groups", "maxresources", "maxapplications")
_SUBJECTS: Final[tuple[Literal["user"], Literal["group"]]] = ("user", "group")


@dataclass(slots=True)
class WrittenLimit:
    limit: Limit
    description: str
    node: Node = field(compare=False)


@dataclass(slots=True)
class _Upper:
    """What the queues above give one user or group: the lowest resources so far, and the nearest count."""

    resources: Ceiling
    applications: int
    source: str


UpperLimits: TypeAlias = ChainMap[tuple[str, str], _Upper]


def read_limits(reader: Reader, node: Node | None) -> list[WrittenLimit]:
    """One for each user or group that is named, in the order of the file."""
    limits = [limit for entry in reader.items(node, "limits") for limit in _read_entry(reader, entry)]
    seen: dict[str, set[str]] = {"user": set(), "group": set()}
    for written in limits:
        subject, name = written.limit.subject, written.limit.name
        if name in seen[subject]:
            raise reader.mistake(written.node, f"the {subject} {name!r} has two limits on this queue")
        if "*" in seen[subject]:
            raise reader.mistake(written.node, f"the {subject} {name!r} follows the {subject} '*', which must be last")
        if (subject, name) == ("group", "*") and not seen[subject]:
            raise reader.mistake(written.node, "the group '*' needs a limit for a named group before it")
        seen[subject].add(name)
    return limits


def _read_entry(reader: Reader, entry: Node) -> Iterator[WrittenLimit]:
    fields = reader.fields(entry, "a limit", _KEYS)
    description = reader.text(fields.get("limit"), "limit")
    resources = reader.resource(fields.get("maxresources"), "maxresources")
    applications = reader.count(fields.get("maxapplications"), "maxapplications")
    named = [
        (subject, node) for subject in _SUBJECTS for node in reader.items(fields.get(f"{subject}s"), f"{subject}s")
    ]
    if not named:
        raise reader.mistake(entry, "a limit must name at least one user or group")
    if resources and not resources.positive():
        raise reader.mistake(fields["maxresources"], "maxresources needs at least one value above zero")
    if not resources and not applications:
        raise reader.mistake(entry, "a limit needs maxresources, or maxapplications above zero")
    # Each name gets a copy of the resources in the journal.
    length = len(named) * sum(len(name) + 8 for name in resources)
    reader.spend(entry, "characters of limits, written out for each user and group", length, CONFIG_LENGTH_MAX)
    for subject, node in named:
        name = reader.text(node, f"a {subject} name", NAME_LENGTH_MAX)
        if name != "*" and not NAME_OF[subject].fullmatch(name):
            raise reader.mistake(
                node, f"{quoted(name)} is not a valid {subject} name; the form is {NAME_OF[subject].pattern}"
            )
        yield WrittenLimit(Limit(subject, name, resources, applications), description, node)


def check_limits(
    reader: Reader, path: str, limits: list[WrittenLimit], own_max: Ceiling, own_count: int, above: UpperLimits
) -> UpperLimits:
    """Holds a queue's limits against its own maxima and the limits above. Returns what holds for its children."""
    here: dict[tuple[str, str], _Upper] = {}
    for written in limits:
        limit, node = written.limit, written.node
        whose = f"the limit of {limit.subject} {limit.name!r}"
        check_within(reader, node, whose, limit.max_resources.stored, own_max)
        if 0 < own_count < limit.max_applications:
            cause = f"{whose} allows {limit.max_applications} applications, more than the queue's own {own_count}"
            raise reader.mistake(node, cause)
        named = above.get((limit.subject, limit.name))
        if upper := named or above.get((limit.subject, "*")):
            check_within(reader, node, whose, limit.max_resources.stored, upper.resources)
            if upper.applications and not 0 < limit.max_applications <= upper.applications:
                cause = f"{whose} must set maxapplications, no higher than the {upper.applications} of {upper.source}"
                raise reader.mistake(node, cause)
        source = f"{whose} on {path}"
        resources = lowered(named.resources if named else {}, limit.max_resources, source)
        here[limit.subject, limit.name] = _Upper(resources, limit.max_applications, source)
    return above.new_child(here) if here else above
