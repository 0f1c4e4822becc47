"""Messages as they are read for streams: encoded once for all, and indexed by what they are about."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from evenhand.model.messages import Message
from evenhand.model.selection import Skipped, Subject, subjects_of


class Item(NamedTuple):
    offset: int
    position: int  # from which to read on after it
    message: Message
    json: bytes


class Run(NamedTuple):
    """Stands for messages that a stream does not want."""

    position: int
    skipped: Skipped


class Batch:
    """All that stands from the offset `start` to before `end`."""

    def __init__(self, start: int, end: int, items: list[Item]) -> None:
        self.start = start
        self.end = end
        self.items = items
        self.size = 100 + sum(len(item.json) for item in items)

    @cached_property
    def places(self) -> dict[Subject, list[int]]:
        """Where in `items` the messages about each subject stand."""
        places = defaultdict(list)
        for place, item in enumerate(self.items):
            for subject in subjects_of(item.message):
                places[subject].append(place)
        return dict(places)

    @cached_property
    def gaps(self) -> list[int]:
        """The places of the messages that do not follow the one before."""
        numbers = [item.message.sequence for item in self.items]
        return [place for place in range(1, len(numbers)) if numbers[place] != numbers[place - 1] + 1]

    def select(self, position: int, subjects: frozenset[Subject] | None) -> list[Item | Run]:
        """What one stream gets from this position on. The cost follows what it wants, not the size of the batch."""
        first = bisect_left(self.items, position, key=attrgetter("offset"))
        if subjects is None:
            return list(self.items[first:])
        wanted = {place for subject in subjects for place in self.places.get(subject, ())}
        return list(self._with_runs(first, wanted))

    def _with_runs(self, first: int, wanted: set[int]) -> Iterator[Item | Run]:
        """No run reaches across a gap, so that the reader sees it."""
        for place in sorted(place for place in {*wanted, *self.gaps, len(self.items)} if place >= first):
            if place > first:
                last = self.items[place - 1]
                yield Run(last.position, Skipped(self.items[first].message.sequence, last.message.sequence))
            first = place
            if place in wanted:
                yield self.items[place]
                first += 1


def joined(parts: Iterable[Item | Run]) -> list[Item | Run]:
    """With runs that follow each other without a gap made into one."""
    whole: list[Item | Run] = []
    for part in parts:
        last = whole[-1] if whole else None
        if isinstance(part, Run) and isinstance(last, Run) and part.skipped.first == last.skipped.sequence + 1:
            whole[-1] = Run(part.position, Skipped(last.skipped.first, part.skipped.sequence))
        else:
            whole.append(part)
    return whole
