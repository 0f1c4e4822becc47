"""What commands and timers do.

A command's handler refuses before it changes anything. That of an Ask or AskGang returns the `allocationID`.
"""

from collections.abc import Callable
from typing import Any, Final

from evenhand.engine.handlers import applications, asks, configuration, gangs, maintenance, nodes, terms
from evenhand.engine.transitions import Transitions
from evenhand.model import commands

HANDLERS: Final[dict[type, Callable[[Transitions, Any, str | None], int | None]]] = {
    commands.Configure: configuration.configure,
    commands.RegisterNode: nodes.register,
    commands.UpdateNode: nodes.update,
    commands.Heartbeat: nodes.heartbeat,
    commands.SyncNode: nodes.sync,
    commands.RemoveNode: nodes.remove,
    commands.DrainNode: maintenance.drain,
    commands.SubmitApplication: applications.submit,
    commands.RemoveApplication: applications.remove,
    commands.Ask: asks.ask,
    commands.AskGang: gangs.ask_gang,
    commands.UpdateAsk: terms.update,
    commands.Release: asks.release,
}
