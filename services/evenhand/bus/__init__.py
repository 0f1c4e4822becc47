"""The log interface, with a Kafka and an SQLite adapter. An adapter is imported only when it is opened."""

from evenhand.bus.errors import (
    BusError,
    CommitFailed,
    Denied,
    Fenced,
    LostRecords,
    MissingTopic,
    Unavailable,
    Unreachable,
)
from evenhand.bus.interface import (
    Bus,
    Group,
    Labelled,
    Log,
    Membership,
    Outgoing,
    Progress,
    Reader,
    Span,
    Stored,
    Term,
    Writer,
)
from evenhand.bus.settings import KafkaSettings, parse_url

__all__ = [
    "Bus",
    "BusError",
    "CommitFailed",
    "Denied",
    "Fenced",
    "Group",
    "Labelled",
    "Log",
    "LostRecords",
    "Membership",
    "MissingTopic",
    "Outgoing",
    "Progress",
    "Reader",
    "Span",
    "Stored",
    "Term",
    "Unavailable",
    "Unreachable",
    "Writer",
    "open_bus",
]


def open_bus(url: str) -> Bus:
    """Checks the URL, and connects when first used. Use it as `async with open_bus(url) as bus`."""
    settings = parse_url(url)
    if isinstance(settings, KafkaSettings):
        from evenhand.bus.kafka import KafkaBus

        return KafkaBus(settings)
    from evenhand.bus.sqlite import SqliteBus

    return SqliteBus(settings)
