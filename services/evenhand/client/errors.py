"""What the client raises, besides `Refused` for a rejected command."""

from evenhand.model.errors import EvenhandError
from evenhand.model.messages import Release


class TimedOut(EvenhandError, TimeoutError):
    """A wait ran out. A command that was already in the log still takes effect."""


class Ended(EvenhandError):
    """An ask ended before it was allocated. `release` says how."""

    def __init__(self, release: Release) -> None:
        cause = f"{release.termination_type}: {release.message}" if release.message else release.termination_type
        super().__init__(f"The ask {release.allocation_key!r} ended while it waited ({cause}).")
        self.release = release


class Gap(EvenhandError):
    """Messages expired before they were read, or the log was replaced."""
