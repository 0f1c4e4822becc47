"""Evenhand for Python programs: producers, consumers of preemptions, and workers.

What is named here is the public interface. The modules behind it may change.
"""

from evenhand.client.api import Client
from evenhand.client.asks import AskHandle
from evenhand.client.blocking import BlockingAskHandle, BlockingClient, BlockingGang
from evenhand.client.errors import Ended, Gap, TimedOut
from evenhand.client.gangs import Gang
from evenhand.client.runner import Runner
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.messages import Allocation, EventRecord, Message, NodeState, Release, Reply

__all__ = [
    "Allocation",
    "AskHandle",
    "BlockingAskHandle",
    "BlockingClient",
    "BlockingGang",
    "Client",
    "Ended",
    "EvenhandError",
    "EventRecord",
    "Gang",
    "Gap",
    "Message",
    "NodeState",
    "Refused",
    "Release",
    "Reply",
    "Runner",
    "TimedOut",
]
