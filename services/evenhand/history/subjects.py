"""Finds the ask, application, queue, node and user that an event concerns.

An event carries names, and within one batch a name can end and be used again. But the scheduler publishes events in
the order of their facts, and each fact that changes what a name means has one event of its own, in every version:

    a new ask                  APP ADD APP_REQUEST
    its allocation             APP ADD APP_ALLOC
    a new application          APP ADD APP_NEW
    a forgotten application    APP SET APP_EXPIRED

So the projection tells of those facts as it meets them, and the names take their new meaning as those events go by.
Any other event, also of a kind that a later version adds, concerns what its names mean at its place in that order.
A name that means nothing there leaves its columns empty.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Final, Generic, TypeVar

from evenhand.history import rows
from evenhand.model.messages import EventRecord

Life = TypeVar("Life", rows.Ask, rows.Application)

_NAMING_AN_APPLICATION: Final = frozenset({"QUEUE_APP", "UG_APP_LINK"})


class Lives(Generic[Life]):
    """`live` has the asks or applications after the facts so far, and `meant_by` those after the events so far."""

    def __init__(self, live: Mapping[str, Life]) -> None:
        self.live: dict[str, Life] = dict(live)
        self._unannounced: defaultdict[str, list[Life]] = defaultdict(list)
        self._meant: dict[str, Life | None] = {}

    def begin(self, name: str, life: Life) -> None:
        """Call it before the life is put in `live`. A rejected application never is."""
        self._meant.setdefault(name, self.live.get(name))
        self._unannounced[name].append(life)

    def end(self, name: str) -> Life:
        life = self.live.pop(name)
        self._meant.setdefault(name, life)
        return life

    def announce(self, name: str) -> None:
        if lives := self._unannounced.get(name):
            self._meant[name] = lives.pop(0)

    def meant_by(self, name: str) -> Life | None:
        return self._meant[name] if name in self._meant else self.live.get(name)

    def end_batch(self) -> None:
        self._unannounced.clear()
        self._meant.clear()


class Subjects:
    def __init__(self, partition: str, asks: Lives[rows.Ask], applications: Lives[rows.Application]) -> None:
        self._partition = partition
        self._asks = asks
        self._applications = applications
        self.allocated: set[int] = set()  # The asks that this batch allocated. They have no node until its event.
        self.expired: deque[tuple[str | None, str]] = deque()  # The queue and user of each that this batch forgot.

    def rows_of(self, events: Iterable[EventRecord]) -> list[rows.Event]:
        """The rows of a batch's events, once its facts are applied."""
        found: list[rows.Event] = []
        for event in events:
            row = rows.Event(
                self._partition,
                event.sequence,
                event.timestamp_nano,
                type=event.type,
                object_id=event.object_id,
                reference_id=event.reference_id,
                change_type=event.event_change_type,
                change_detail=event.event_change_detail,
                message=event.message,
                resource=event.resource,
            )
            self._fill(row, event.object_id, event.reference_id)
            if row.object_id == (row.node_id if row.type == "NODE" else row.application_id):
                row.object_id = None
            if row.change_detail == "NODE_ALLOC" and found and _is_other_side(found[-1], row):
                found[-1].paired = True
            else:
                found.append(row)
        self._asks.end_batch()
        self._applications.end_batch()
        self.allocated.clear()
        self.expired.clear()
        return found

    def _fill(self, row: rows.Event, name: str, reference: str) -> None:
        match row.type:
            case "APP":
                self._fill_for_application(row, name, reference)
            case "NODE":
                if ask := self._asks.meant_by(reference):
                    self._about_ask(row, ask)
                row.node_id = name
            case "REQUEST":
                self._about_work(row, application_id=reference, key=name)
            case _ if row.change_detail in _NAMING_AN_APPLICATION:
                self._about_work(row, application_id=reference, key="")
            case "QUEUE":
                row.queue = name
            case "USERGROUP":
                row.queue = reference
                row.user_name = name if row.change_detail.startswith("UG_USER_") else None

    def _fill_for_application(self, row: rows.Event, application_id: str, key: str) -> None:
        match row.change_detail, row.change_type:
            case "APP_REQUEST", "ADD":
                self._asks.announce(key)
            case "APP_ALLOC", "ADD" if ask := self._asks.meant_by(key):
                self.allocated.discard(ask.allocation_id)
            case "APP_NEW", "ADD":
                self._applications.announce(application_id)
            case "APP_EXPIRED", "SET" if self.expired:
                row.application_id, (row.queue, row.user_name) = application_id, self.expired.popleft()
                return
        self._about_work(row, application_id, key)

    def _about_work(self, row: rows.Event, application_id: str, key: str) -> None:
        ask = self._asks.meant_by(key)
        if ask is not None and ask.application_id == application_id:
            self._about_ask(row, ask)
        elif application := self._applications.meant_by(application_id):
            row.queue, row.application_id, row.user_name = application.queue, application_id, application.user_name

    def _about_ask(self, row: rows.Event, ask: rows.Ask) -> None:
        row.queue, row.application_id, row.user_name = ask.queue, ask.application_id, ask.user_name
        row.allocation_id = ask.allocation_id
        if ask.allocation_id not in self.allocated:
            row.node_id = ask.node_id
        if row.reference_id == ask.allocation_key:
            row.reference_id = None
        if not ask.resized and row.resource is not None and row.resource.items_stored == ask.resource.items_stored:
            row.resource = None


def _is_other_side(first: rows.Event, second: rows.Event) -> bool:
    """Whether the view `events` would make exactly `second` out of `first`."""
    return (
        (first.type, second.type, second.reference_id, second.message, first.paired) == ("APP", "NODE", None, "", False)
        and (first.allocation_id, first.node_id) == (second.allocation_id, second.node_id)
        and (first.time_ns, first.change_type, first.resource) == (second.time_ns, second.change_type, second.resource)
    )
