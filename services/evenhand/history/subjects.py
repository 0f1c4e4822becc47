"""Finds the ask, application, queue, node and user that an event concerns."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from evenhand.history import rows
from evenhand.model.messages import EventRecord

Life = TypeVar("Life", rows.Ask, rows.Application)


class Lives(Generic[Life]):
    """The live asks or applications, by name.

    A batch's events are read after all of its facts, and by then a name may have ended or been used again. So the
    lives of the batch are kept, and gone through a second time as the events announce them.
    """

    def __init__(self, live: Mapping[str, Life]) -> None:
        self.live: dict[str, Life] = dict(live)
        self._unannounced: deque[Life] = deque()
        self._meant: dict[str, Life] = {}

    def begin(self, life: Life) -> None:
        self._unannounced.append(life)

    def end(self, name: str) -> Life:
        life = self.live.pop(name)
        self._meant.setdefault(name, life)
        return life

    def announce(self, name: str) -> None:
        self._meant[name] = self._unannounced.popleft()

    def meant_by(self, name: str) -> Life:
        return self._meant.get(name) or self.live[name]

    def end_batch(self) -> None:
        self._unannounced.clear()
        self._meant.clear()


class Subjects:
    def __init__(self, partition: str, asks: Lives[rows.Ask], applications: Lives[rows.Application]) -> None:
        self._partition = partition
        self._asks = asks
        self._applications = applications
        self.expired: deque[rows.Application] = deque()

    def rows_of(self, events: Iterable[EventRecord]) -> Iterator[rows.Event]:
        """The rows of a batch's events, once its facts are applied."""
        for event in events:
            row = rows.Event(
                self._partition,
                event.sequence,
                event.timestamp_nano,
                event.type,
                event.object_id,
                event.reference_id,
                event.event_change_type,
                event.event_change_detail,
                event.message,
                event.resource,
            )
            self._fill(row)
            yield row
        self._asks.end_batch()
        self._applications.end_batch()
        self.expired.clear()

    def _fill(self, row: rows.Event) -> None:
        match row.type:
            case "APP" if row.change_detail == "APP_REQUEST" and row.change_type == "ADD":
                self._asks.announce(row.reference_id)
                self._about_ask(row, row.reference_id)
                row.node_id = None  # It had none yet, even if the same batch gave it one.
            case "APP" if row.reference_id:
                self._about_ask(row, row.reference_id)
            case "APP" if row.change_detail == "APP_EXPIRED":
                _about_application(row, self.expired.popleft())
            case "APP":
                if row.change_detail == "APP_NEW":
                    self._applications.announce(row.object_id)
                _about_application(row, self._applications.meant_by(row.object_id))
            case "NODE":
                if row.reference_id:
                    self._about_ask(row, row.reference_id)
                row.node_id = row.object_id
            case "REQUEST":
                self._about_ask(row, row.object_id)
            case _ if row.change_detail in ("QUEUE_APP", "UG_APP_LINK"):
                _about_application(row, self._applications.meant_by(row.reference_id))
            case "QUEUE":
                row.queue = row.object_id
            case "USERGROUP":
                row.queue = row.reference_id
                row.user_name = row.object_id if row.change_detail.startswith("UG_USER_") else None

    def _about_ask(self, row: rows.Event, key: str) -> None:
        ask = self._asks.meant_by(key)
        row.queue, row.application_id, row.user_name = ask.queue, ask.application_id, ask.user_name
        row.node_id, row.allocation_key, row.allocation_id = ask.node_id, key, ask.allocation_id


def _about_application(row: rows.Event, application: rows.Application) -> None:
    row.queue, row.application_id, row.user_name = application.queue, application.application_id, application.user_name
