"""Chooses the transport, from arguments, the environment or the local `evenhand dev`."""

import os

from evenhand.bus import open_bus
from evenhand.bus.discovery import Gateway, find_way
from evenhand.client.direct import DirectTransport
from evenhand.client.transport import Transport


def open_transport(
    bus: str | None = None, partition: str | None = None, url: str | None = None, token: str | None = None
) -> Transport:
    """Nothing connects until it is used."""
    partition = partition or os.getenv("EVENHAND_PARTITION") or "default"
    way = find_way("BUS", bus, url, token)
    if isinstance(way, Gateway):
        from evenhand.client.http import HttpTransport

        return HttpTransport(way, partition)
    return DirectTransport(open_bus(way), partition)
