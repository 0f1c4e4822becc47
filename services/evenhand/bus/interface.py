"""The log, as every service and client sees it.

A `Bus` holds one `Log` per partition, and a log holds the topics of `model.topics`, which are named here by
their last part. Offsets rise but are not dense. Readers see committed records only. No call waits for ever
but `Membership.lead`: each gives up with `Unavailable`, and may be tried again on the same object.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Literal, NamedTuple, Self, TypeAlias

import msgspec

from evenhand.bus.errors import BusError
from evenhand.model import limits
from evenhand.model.record import Headers

_CATCH_UP_SECONDS = 0.02

Service: TypeAlias = Literal["scheduler", "feed"]  # Each has its own leader and its own writer.


class Stored(msgspec.Struct, frozen=True, gc=False):
    """One record of a topic. Other people's clients can write a record without a value."""

    topic: str
    offset: int
    value: bytes | None
    key: bytes | None = None
    headers: Headers = ()


class Labelled(msgspec.Struct, frozen=True, gc=False):
    """A record to write that has a key or headers. One that has neither is written as plain bytes."""

    value: bytes
    key: bytes | None = None
    headers: Headers = ()

    def __len__(self) -> int:
        """The bytes that count against the limit of a record, with the most that a header's framing takes."""
        return len(self.value) + len(self.key or b"") + sum([len(name) + len(data) + 6 for name, data in self.headers])


Outgoing: TypeAlias = bytes | Labelled


class Span(msgspec.Struct, frozen=True):
    """A reader that starts at `start` has seen all that is committed once its position reaches `end`."""

    start: int
    end: int


class Progress(NamedTuple):
    """How far a group has come in a shard: the offset from which to go on, and a note of up to 4,000 bytes."""

    offset: int
    note: str = ""


class Closing(ABC):
    """Use with `async with`, or call `close`."""

    @abstractmethod
    async def close(self) -> None:
        """Never raises, takes a few seconds at most, and may be repeated."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Reader(Closing):
    """Follows one or more topics. For one task at a time."""

    @property
    @abstractmethod
    def positions(self) -> Mapping[str, int]:
        """Per topic, the offset from which `read` goes on. It can move on without any record being returned."""

    @abstractmethod
    def seek(self, topic: str, offset: int) -> None: ...

    def unread(self, topic: str, records: Sequence[Stored]) -> None:
        """Has the next `read` begin with these, the last that were read of the topic. It may leave out any between."""
        self.seek(topic, records[0].offset)

    @abstractmethod
    async def read(self, timeout: float, records_max: int = 10_000) -> list[Stored]:
        """Returns as soon as there are records, or with none after `timeout` seconds, which may be 0.

        Each topic is in order, and a backlog on one does not starve the others. The topics of one commit may
        arrive in different reads. Cancelling loses nothing. An outage is logged and waited out, not raised.
        Raises `LostRecords`, `MissingTopic` or `Denied`.
        """

    async def read_until(self, ends: Mapping[str, int]) -> AsyncIterator[list[Stored]]:
        """Reads until each position has reached its end. Newer records may come along."""
        while any(self.positions[topic] < end for topic, end in ends.items()):
            if records := await self.read(_CATCH_UP_SECONDS):
                yield records


class Writer(Closing):
    """The one transactional writer of a log."""

    @abstractmethod
    async def commit(self, records: Mapping[str, Sequence[Outgoing]]) -> dict[str, int]:
        """Publishes all of the records or none. Returns the offset after the last record of each topic written.

        After `CommitFailed`, or being cancelled, every further commit fails. A commit without records proves
        nothing. Readers may see the records a moment after this returns.
        """


class Log(ABC):
    """The topics of one partition."""

    has_retention = True  # Whether old commands, decisions and replies expire by themselves.

    @abstractmethod
    def name(self, topic: str) -> str:
        """The topic's full name, for messages."""

    @abstractmethod
    async def prepare(self, create: bool = True) -> list[str]:
        """Creates the missing topics, or with `create=False` raises `MissingTopic`, and checks their settings.

        Raises `BusError` for settings that would lose records that are needed for ever. Returns warnings.
        """

    @abstractmethod
    async def create(self, topics: Collection[str], create: bool = True) -> list[str]:
        """As `prepare`, for topics that not every installation has."""

    @abstractmethod
    async def shards(self, topic: str) -> list[str]:
        """The feed's Kafka partitions, each of which is read and written as a topic. Raises `MissingTopic`."""

    @abstractmethod
    def shard_for(self, key: bytes, shards: Sequence[str]) -> str:
        """Where the records with this key go."""

    @abstractmethod
    async def join(self, group: str, shards: Sequence[str]) -> "Group":
        """Offers to take a share of these shards."""

    @abstractmethod
    async def spans(self, topics: Collection[str]) -> dict[str, Span]:
        """What each topic holds now. Raises `MissingTopic`, `Denied` or `Unavailable`."""

    @abstractmethod
    async def ends(self, topics: Collection[str]) -> dict[str, int]:
        """The `end` of each span, in one round trip."""

    @abstractmethod
    async def append(self, topic: str, values: Sequence[Outgoing]) -> int:
        """Stores the records in order, outside any transaction, and returns the offset after the last.

        Many tasks may append at once, and their records may interleave. After `Unavailable`, any leading part
        of the records may be stored.
        """

    @abstractmethod
    async def trim(self, topic: str, before: int) -> None:
        """Deletes the records before an offset, which becomes the topic's start."""

    def report(self, service: str, positions: Mapping[str, int]) -> None:  # noqa: B027
        """Lets the log's own tools show how far a service has come. It never waits or raises."""

    async def held_up(self, topics: Collection[str], seconds: float) -> dict[str, int]:
        """The topics in which a transaction hides later records for all of that time, each with its first offset."""
        return {}

    @abstractmethod
    async def reader(self, positions: Mapping[str, int]) -> Reader:
        """Opens a reader of these topics at these offsets; `spans` tells where they start and end."""

    @abstractmethod
    async def writer(self, service: Service = "scheduler") -> Writer:
        """Fences the service's earlier writers: once this returns, their commits are settled, and no more succeed.

        The last caller wins, so call it once per `Term`.
        """


class Term(ABC):
    """A time of leading one partition. It only chooses who should write; fencing is what makes that safe."""

    def __init__(self) -> None:
        self.lost = asyncio.Event()  # Set once the partition is given to another member, or resigned.
        self.wanted = False  # In a `Group`: another member should have it, so resign when that does no harm.

    @abstractmethod
    def resign(self) -> None:
        """Ends the term, so that the next `lead` waits for a fresh assignment. May be repeated."""


class Membership(Closing):
    """One process among those that offer to lead some partitions. Closing it hands them over at once."""

    @abstractmethod
    async def lead(self, partition: str) -> Term:
        """Waits until this member is chosen. One call at a time per partition; cancelling is safe."""

    def withdraw(self, partition: str) -> None:
        """Stops offering to lead the partition. Where the first to ask leads, not asking again is enough."""


class Group(Membership):
    """One of the consumers that share out shards. `lead` takes a shard, and a member that lives is never deposed."""

    @abstractmethod
    async def load(self, shard: str) -> Progress | None:
        """What the group last saved."""

    @abstractmethod
    async def save(self, shard: str, progress: Progress) -> None:
        """Call it during a term."""


class Bus(Closing):
    """Closing it closes the readers, writers and memberships that it opened."""

    @abstractmethod
    def log(self, partition: str) -> Log: ...

    @abstractmethod
    async def join(self, partitions: Collection[str], service: Service = "scheduler") -> Membership:
        """Offers to lead the partitions, whose topics must exist."""


def split_shard(topic: str) -> tuple[str, int]:
    """`feed#3` is the fourth Kafka partition of `feed`. Any other topic has only the first."""
    whole, _, index = topic.partition("#")
    return whole, int(index or 0)


def check_sizes(values: Sequence[Outgoing]) -> None:
    """Refuses up front what a broker would refuse half way."""
    if (size := max(map(len, values), default=0)) > limits.RECORD_BYTES_MAX:
        raise BusError(f"A record of {size:,} bytes is over the limit of {limits.RECORD_BYTES_MAX:,}.")
