"""Chooses the transport, from arguments, the environment or the local `evenhand dev`."""

import os

from evenhand.bus import open_bus
from evenhand.bus.discovery import find_setting
from evenhand.client.direct import DirectTransport
from evenhand.client.transport import Transport
from evenhand.model.errors import EvenhandError


def open_transport(bus: str | None = None, partition: str | None = None) -> Transport:
    """Nothing connects until it is used."""
    partition = partition or os.getenv("EVENHAND_PARTITION") or "default"
    bus = bus or find_setting("BUS")
    if not bus:
        raise EvenhandError("No local `evenhand dev` was found. Start one, or name the bus or set EVENHAND_BUS.")
    return DirectTransport(open_bus(bus), partition)
