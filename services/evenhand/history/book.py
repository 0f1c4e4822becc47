"""Keeps track of the rows that have been added or changed since they were last written."""

from collections import defaultdict
from typing import TypeAlias, TypeVar

from evenhand.history import rows

Lasting: TypeAlias = rows.Span | rows.Application | rows.Ask
AnyRow = TypeVar("AnyRow", bound=rows.Row)


class Book:
    """A row that begins and ends between two writes is written once, in its final form."""

    def __init__(self, position: rows.Position) -> None:
        self.partition = position.partition
        self.now = position.time_ns
        self.ordinal = self._written = position.ordinal
        self.added: defaultdict[type[rows.Row], list[rows.Row]] = defaultdict(list)
        self.changed: defaultdict[type[rows.Row], dict[int, rows.Row]] = defaultdict(dict)

    def next_ordinal(self) -> int:
        self.ordinal += 1
        return self.ordinal

    def span(self) -> tuple[str, int, int, None]:
        """The first fields of a `Span` that begins now."""
        return self.partition, self.next_ordinal(), self.now, None

    def add(self, row: AnyRow) -> AnyRow:
        self.added[type(row)].append(row)
        return row

    def touch(self, row: Lasting) -> None:
        """To be called for a row that is changed."""
        if row.ordinal <= self._written:
            self.changed[type(row)][row.ordinal] = row

    def close(self, row: Lasting | None) -> None:
        if row is not None:
            row.to_ns = self.now
            self.touch(row)

    def mark_written(self) -> None:
        self._written = self.ordinal
        self.added.clear()
        self.changed.clear()
