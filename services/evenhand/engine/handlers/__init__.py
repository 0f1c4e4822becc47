"""What commands and timers do.

A command's handler refuses before it changes anything. That of an Ask returns the `allocationID`.
"""

from collections.abc import Callable
from typing import Any, Final

from evenhand.engine.handlers import applications, asks, configuration, nodes
from evenhand.engine.transitions import Transitions
from evenhand.model import commands

HANDLERS: Final[dict[type, Callable[[Transitions, Any, str | None], int | None]]] = {
    commands.Configure: configuration.configure,
    commands.RegisterNode: nodes.register,
    commands.UpdateNode: nodes.update,
    commands.Heartbeat: nodes.heartbeat,
    commands.SyncNode: nodes.sync,
    commands.RemoveNode: nodes.remove,
    commands.SubmitApplication: applications.submit,
    commands.RemoveApplication: applications.remove,
    commands.Ask: asks.ask,
    commands.Release: asks.release,
}
