"""What can go wrong with a log. Only `Unavailable` and `CommitFailed` can pass by themselves."""

from evenhand.model.errors import EvenhandError


class BusError(EvenhandError):
    """The log cannot be used as it is set up."""


class Unavailable(BusError):
    """The log did not answer in time, or cannot write now. Whether an append took effect is unknown."""


class Unreachable(Unavailable):
    """Nothing answers at this address. Unless something did before, it may well be wrong."""


class Denied(BusError):
    """The broker refused the credentials, or an ACL is missing."""


class MissingTopic(BusError):
    """A topic does not exist: no scheduler has created it yet, or it was deleted."""


class LostRecords(BusError):
    """A reader's position is outside of what the topic holds: records expired, or the topic was replaced."""

    def __init__(self, topic: str, name: str, position: int, start: int, end: int) -> None:
        cause = "records expired or were deleted" if position < start else "it was truncated or replaced"
        super().__init__(f"Cannot read topic {name} from offset {position}: it holds {start} to {end}, so {cause}.")
        self.topic = topic
        self.position = position
        self.start = start
        self.end = end


class CommitFailed(BusError):
    """The commit took effect whole or not at all, and nobody knows which. The writer is of no further use."""


class Fenced(CommitFailed):
    """A newer writer has taken over. An earlier try of this same commit may still have taken effect."""
