"""What a scheduler can be told. Times are seconds."""

import os
import socket
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from evenhand.wire.registry import Registry


@dataclass(frozen=True, kw_only=True)
class Settings:
    config_text: str | None = None  # For a partition that has no configuration yet.
    name: str = field(default_factory=lambda: f"{socket.gethostname()}:{os.getpid()}")
    create_topics: bool = True
    write_version: int | None = None  # By default an old journal keeps its own, and a new one gets the newest.
    registry: Registry | None = None  # For commands in its framing.
    skip_lost_commands: bool = False
    allow_trimmed_journal: bool = False
    skip_commands: Collection[tuple[str, int]] = ()  # Each is a topic's full name and an offset.

    # A batch is bounded, so that timers, replies and commits go on under any backlog.
    commands_max: int = 1_000
    decisions_max: int = 5_000
    work_max: int = 80_000  # For the commands, and again for what follows them. A unit is about a microsecond.
    overlap_from: int = 200  # While a batch of so many commands commits, the next is decided.

    # An entry without facts is written now and then. It records how far heartbeats were read before they expire
    # from their topic, and keeps the transactional id from expiring.
    pulse_after_reading: float = 60.0
    pulse_when_idle: float = 900.0

    snapshot_facts_min: int = 30_000
    take_snapshot: Callable[[str], Awaitable[None]] | None = None  # Of a partition. By default, in this process.
    wall_clock: Callable[[], int] = time.time_ns
