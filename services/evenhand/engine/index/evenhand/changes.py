"""Which members have changed since a reader last looked, for any number of readers."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

H = TypeVar("H", bound=Hashable)


class Changes(Generic[H]):
    """A reader remembers `count`. Only a member's last change is kept."""

    __slots__ = ("count", "last")

    def __init__(self) -> None:
        self.count = 0
        self.last: dict[H, int] = {}  # The number of each member's last change, the newest last.

    def note(self, member: H) -> None:
        self.last.pop(member, None)
        self.last[member] = self.count = self.count + 1

    def forget(self, member: H) -> None:
        self.last.pop(member, None)

    def since(self, count: int) -> Iterator[H]:
        """The newest change first."""
        for member, change in reversed(self.last.items()):
            if change <= count:
                return
            yield member
