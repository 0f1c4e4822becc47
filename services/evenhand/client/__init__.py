"""Evenhand for Python programs: producers, consumers of preemptions, and workers.

What is named here is the public interface. The modules behind it may change.
"""

from evenhand.bus import BusError, Denied, MissingTopic, Unavailable, Unreachable
from evenhand.client.api import Client
from evenhand.client.asks import AskHandle
from evenhand.client.blocking import BlockingAskHandle, BlockingClient, BlockingGang, Closed
from evenhand.client.errors import Ended, Gap, TimedOut
from evenhand.client.gangs import Gang
from evenhand.client.runner import Runner
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.messages import (
    Allocation,
    ApplicationState,
    AskState,
    EventRecord,
    GangPlace,
    LiveAllocation,
    Message,
    NodeState,
    Preemptor,
    QueryResult,
    Release,
    Reply,
)
from evenhand.model.quantities import Resource

__all__ = [
    "Allocation",
    "ApplicationState",
    "AskHandle",
    "AskState",
    "BlockingAskHandle",
    "BlockingClient",
    "BlockingGang",
    "BusError",
    "Client",
    "Closed",
    "Denied",
    "Ended",
    "EvenhandError",
    "EventRecord",
    "Gang",
    "GangPlace",
    "Gap",
    "LiveAllocation",
    "Message",
    "MissingTopic",
    "NodeState",
    "Preemptor",
    "QueryResult",
    "Refused",
    "Release",
    "Reply",
    "Resource",
    "Runner",
    "TimedOut",
    "Unavailable",
    "Unreachable",
]
