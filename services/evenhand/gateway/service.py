"""Starts and stops a gateway."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Final

from evenhand.bus import MissingTopic
from evenhand.client.tasks import cancel
from evenhand.gateway.app import build
from evenhand.gateway.backend import Backend, Partition
from evenhand.gateway.tokens import Keyring
from evenhand.history import open_database
from evenhand.model.errors import EvenhandError
from evenhand.model.topics import REPLIES
from evenhand.operations.monitor import Monitor, Probe
from evenhand.operations.server import Address, is_loopback, listening

logger: Final = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    bus_url: str,
    db_url: str,
    partitions: Sequence[str],
    address: Address,
    *,
    require_tokens: bool = False,
    probes: Sequence[Probe] = (),
) -> AsyncIterator[str]:
    """Serves for as long as the block, which gets the URL. `probes` are of other services in this process.

    A database or a bus that cannot be reached at the start is an error, since a wrong address looks the same.
    """
    async with AsyncExitStack() as stack:
        database = stack.enter_context(await asyncio.to_thread(open_database, db_url))
        keyring = Keyring(database, require_tokens)
        await asyncio.to_thread(keyring.load)
        if not (keyring.required or is_loopback(address.host)):
            raise EvenhandError(
                f"Without tokens the gateway listens only on loopback, not on {address.host!r}. "
                "Make one with `evenhand token create`, or give --require-tokens."
            )
        served = {}
        for name in partitions:
            served[name] = Partition(name, bus_url, db_url)
            stack.push_async_callback(served[name].close)
        backend = Backend(served, database, keyring)
        with suppress(MissingTopic):
            await backend.partition().log.ends([REPLIES])
        stack.push_async_callback(cancel, asyncio.create_task(keyring.follow()))
        url = await stack.enter_async_context(listening(build(backend, Monitor([backend, *probes])), address))
        stack.callback(backend.stopping.set)
        logger.info("Serving on %s %s", url, "with tokens." if keyring.required else "to this machine, without tokens.")
        yield url
