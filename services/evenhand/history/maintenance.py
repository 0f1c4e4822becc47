"""The rows of drains and quarantines. They belong to a node's ID, and so outlast its removal and return."""

from collections.abc import Iterable

from evenhand.history import rows
from evenhand.history.book import Book
from evenhand.model import facts


class Maintenance:
    def __init__(self, book: Book, drains: Iterable[rows.Drain], quarantines: Iterable[rows.Quarantine]) -> None:
        self._book = book
        self._drains = {row.node_id: row for row in drains}
        self._quarantines = {row.node_id: row for row in quarantines}

    def set_drain(self, fact: facts.NodeDrained) -> None:
        self._book.close(old := self._drains.pop(fact.node_id, None))
        if fact.drained:
            row = rows.Drain(*self._book.span(), fact.node_id, fact.evict_at, fact.reason, fact.actor)
            self._drains[fact.node_id] = self._book.add(row)
        elif old:
            old.end_ordinal = self._book.next_ordinal()

    def set_quarantine(self, fact: facts.NodeHealthChanged) -> None:
        """The failures that lead up to one are in the rows of the asks."""
        old = self._quarantines.get(fact.node_id)
        if fact.quarantined_until != (old.until_ns if old else None):
            self._book.close(self._quarantines.pop(fact.node_id, None))
            if fact.quarantined_until is not None:
                row = rows.Quarantine(*self._book.span(), fact.node_id, fact.quarantined_until, fact.reason)
                self._quarantines[fact.node_id] = self._book.add(row)
