"""What can be built on `answer`, wherever the answers come from."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from evenhand.audit.answers import Page, Row
from evenhand.audit.questions import PAGE_ROWS_MAX, Events, Listing, Question, Result
from evenhand.model.messages import EventRecord


class Auditor(ABC):
    """Answers questions about one partition's history."""

    @abstractmethod
    def answer(self, question: Question[Result]) -> Result:
        """Raises `Refused`, with the code `unknown` for a name that history does not have, else `invalid`."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of its connections."""

    def pages(self, listing: Listing[Row], limit: int = 0) -> Iterator[Page[Row]]:
        """The pages that hold the first `limit` rows (0: all), each fetched when it is needed."""
        cursor, count = listing.cursor, 0
        while True:
            size = min(limit - count, PAGE_ROWS_MAX) if limit else PAGE_ROWS_MAX
            page = self.answer(replace(listing, limit=size, cursor=cursor))
            yield page
            cursor, count = page.next, count + len(page.rows)
            if cursor is None or 0 < limit <= count:
                return

    def rows(self, listing: Listing[Row], limit: int = 0) -> Iterator[Row]:
        """The first `limit` rows (0: all), holding one page at a time."""
        for page in self.pages(listing, limit):
            yield from page.rows

    def follow(self, events: Events, pause: float = 0.25) -> Iterator[EventRecord]:
        """The matching events, oldest first, and then new ones as history gets them, for ever."""
        events = replace(events, newest_first=False, until=None, cursor=None)
        while True:
            # Only what is new gets searched again, however rarely the filter matches.
            newest = self.answer(Events(newest_first=True, limit=1)).rows
            seen = max(events.after, newest[0].sequence if newest else 0)
            for page in self.pages(events):
                yield from page.rows
                seen = max(seen, page.rows[-1].sequence if page.rows else 0)
            events = replace(events, after=seen, since=None if events.since is None else page.since_nano)
            time.sleep(pause)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
