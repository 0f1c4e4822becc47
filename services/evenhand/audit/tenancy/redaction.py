"""Takes out of any record what `fields` does not let a tenant see."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Final, Literal, TypeVar, cast, get_args, get_origin

import msgspec
from msgspec.structs import replace

from evenhand.audit.queries.tree import is_beneath
from evenhand.audit.tenancy import fields
from evenhand.model.commands import SubmitApplication
from evenhand.model.errors import Refused
from evenhand.model.messages import EventRecord
from evenhand.model.quantities import Resource
from evenhand.wire.script import ScriptLine

T = TypeVar("T")
Privacy = Literal["public", "private", "unlisted"]

HIDDEN: Final = "(hidden)"


@dataclass(frozen=True)
class Tenant:
    """Whoever may see all of one queue's subtree, and only part of the rest."""

    scope: str

    def sees(self, queue: object) -> bool:
        """What has no queue, such as a node's removal, is no tenant's."""
        return isinstance(queue, str) and is_beneath(queue, self.scope)

    def refusal(self, what: str) -> Refused:
        return Refused(f"a token with the scope {self.scope} may not {what}", "forbidden")

    def redacted(self, value: T, own: bool = False, events: Container[int] = ()) -> T:
        """`own` says that the value as a whole is the tenant's, such as the Reply to its command.

        An event does not name its queue, so `events` has the sequences of the tenant's: see `doubtful_events`.
        """
        if isinstance(value, EventRecord):
            own = value.sequence in events or self.sees(_queue_named_by(value))
            bare = self._record(value, own, events)
            return cast(T, bare if value.type == "USERGROUP" else replace(bare, object_id=value.object_id))
        if isinstance(value, msgspec.Struct):
            kind = type(value).__name__
            if kind in fields.OWNERS:
                own = self.sees(fields.OWNERS[kind](value))
            elif kind not in fields.PARTS:
                own = self.sees(getattr(value, "queue", None))
            return cast(T, self._record(value, own, events))
        if isinstance(value, tuple | list):
            return cast(T, type(value)(self.redacted(item, own, events) for item in value))
        if isinstance(value, dict):
            return cast(T, {key: self.redacted(item, own, events) for key, item in value.items()})
        return value

    def _record(self, record: Any, own: bool, events: Container[int]) -> Any:
        changes = {}
        for name, privacy in fields_with_text(record.__class__).items():
            value, owner = getattr(record, name), fields.OWNERS.get(f"{type(record).__name__}.{name}")
            mine = self.sees(owner(record)) if owner else own
            shown = privacy == "public" or (privacy == "private" and mine)
            changes[name] = self.redacted(value, mine, events) if shown else hidden(value)
        return replace(record, **changes)


def doubtful_events(value: object) -> Iterator[int]:
    """The sequences of the events within a value that have something to hide, and whose queue only history knows."""
    if isinstance(value, EventRecord):
        if (value.message or value.type == "USERGROUP") and _queue_named_by(value) is None:
            yield value.sequence
    elif isinstance(value, msgspec.Struct | tuple | list):
        for part in msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else value:
            yield from doubtful_events(part)


def _queue_named_by(event: EventRecord) -> str | None:
    return event.reference_id if event.type == "USERGROUP" and event.event_change_detail != "UG_APP_LINK" else None


def redacted_lines(
    tenant: Tenant, lines: Iterable[ScriptLine], queues: Mapping[str, str | None]
) -> Iterator[ScriptLine]:
    """An export. `queues` says where each application was placed, by the time that its first line comes."""
    for line in lines:
        queue = queues.get(getattr(line.command, "application_id", ""))
        command = tenant.redacted(line.command, tenant.sees(queue))
        if isinstance(command, SubmitApplication) and not tenant.sees(queue):
            # The file must still run, without the user and tags that placement rules go by.
            command = replace(command, user=HIDDEN.strip("()"), queue=queue or "")
        yield replace(line, command=command)


def hidden(value: object) -> object:
    """What stands in its place, of the same type."""
    if isinstance(value, str):
        return value and HIDDEN
    return type(value)() if isinstance(value, dict | tuple | list) else None


@cache
def fields_with_text(kind: type[msgspec.Struct]) -> dict[str, Privacy]:
    """Also those that only hold records, which are public since each record is redacted by itself."""
    found: dict[str, Privacy] = {}
    for field in msgspec.structs.fields(kind):
        leaves, names = set(leaves_of(field.type)), (f"{kind.__name__}.{field.name}", field.name)
        listed = next((name for name in names if name in fields.PUBLIC or name in fields.PRIVATE), None)
        if not all(map(is_record, leaves)):
            found[field.name] = "unlisted" if listed is None else "public" if listed in fields.PUBLIC else "private"
        elif leaves:
            found[field.name] = "public"
    return found


def is_record(leaf: object) -> bool:
    return isinstance(leaf, TypeVar) or (isinstance(leaf, type) and issubclass(leaf, msgspec.Struct))


def leaves_of(annotation: Any) -> Iterator[Any]:
    """The types within an annotation that may hold text."""
    origin = get_origin(annotation)
    if origin is Literal or isinstance(annotation, msgspec.Meta):
        return
    if origin is None and annotation not in (int, float, bool, type(None), Resource, ...):
        yield annotation
    elif is_record(origin):
        yield origin
    for argument in get_args(annotation):
        yield from leaves_of(argument)
