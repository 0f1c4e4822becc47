"""What one request, one caller and all callers together may take of a gateway."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from evenhand.model.commands import Sender
from evenhand.model.errors import Refused

BODY_BYTES_MAX: Final = 4_000_000
FORM_BYTES_MAX: Final = 16_384  # The body of a request outside the API, which may come from anyone.
BODY_SECONDS_MAX: Final = 30.0
REPLY_SECONDS_MAX: Final = 30.0  # Long enough for a change of leader.
REQUESTS_MAX: Final = 4_096
REQUESTS_PER_USER_MAX: Final = 64
REPLAYS_MAX: Final = 2  # Each keeps a core and a connection to the database busy for a while.
STREAMS_MAX: Final = 4_096
STREAMS_PER_USER_MAX: Final = 64


class Slots:
    """Counts what is going on, so that no user can take it all. Without tokens there are no users to tell apart."""

    def __init__(self, what: str, total_max: int, per_user_max: int) -> None:
        self.total = 0
        self._what = what
        self._total_max = total_max
        self._per_user_max = per_user_max
        self._held = Counter[tuple[str, str] | None]()

    @contextmanager
    def held(self, caller: Sender | None) -> Iterator[None]:
        user = (caller.role, caller.user) if caller else None
        if user and self._held[user] >= self._per_user_max:
            raise Refused(f"you have {self._per_user_max} {self._what} open, the limit for one user", "busy")
        if self.total >= self._total_max:
            raise Refused(f"this gateway has {self._total_max:,} {self._what} open, its limit", "busy")
        self.total += 1
        self._held[user] += 1
        try:
            yield
        finally:
            self.total -= 1
            self._held[user] -= 1
