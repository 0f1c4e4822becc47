"""What a scheduler is doing for one partition, for metrics and readiness checks. Use it on the scheduler's loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from evenhand.bus import Log
from evenhand.engine import Outcome, State
from evenhand.journal import Replica
from evenhand.model.topics import COMMAND_TOPICS, JOURNAL
from evenhand.scheduler.activity import Activity

Seen = TypeVar("Seen")


@dataclass
class Status:
    """The counters are of this process, and count only what is committed."""

    log: Log
    role: Literal["recovering", "standby", "leading", "waiting", "stopped"] = "recovering"
    waiting_for: str = ""  # With the role `waiting` or `stopped`: what went wrong.
    replica: Replica | None = None
    offsets: dict[str, int] = field(default_factory=dict)  # How far the leader has read its commands.
    takeovers: int = 0
    batches: int = 0
    commands: int = 0
    facts: int = 0
    snapshots: int = 0
    activity: Activity = field(default_factory=Activity)
    # Each is called with a committed batch, and the seconds from reading its commands to the end of its commit.
    observers: list[Callable[[Outcome, float], None]] = field(default_factory=list)

    @property
    def ready(self) -> bool:
        return self.role in ("standby", "leading")

    async def lag(self) -> int:
        """The offsets still to read: of commands for a leader, else of the journal. Raises the log's errors."""
        if self.role == "leading":
            ends = await self.log.ends(COMMAND_TOPICS)
            return sum(max(0, end - self.offsets.get(topic, 0)) for topic, end in ends.items())
        end = (await self.log.ends([JOURNAL]))[JOURNAL]
        return max(0, end - (self.replica.reader.offset if self.replica else 0))

    async def inspect(self, look: Callable[[State], Seen]) -> Seen | None:
        """Calls `look` between two batches, unless there is no state now. A leader's may be ahead of the journal."""
        replica = self.replica
        if replica is None:
            return None
        async with replica.lock:
            return look(replica.state) if replica is self.replica else None
