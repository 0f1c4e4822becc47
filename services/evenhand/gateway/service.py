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
from evenhand.gateway.tokens import REFRESH_SECONDS, Keyring
from evenhand.history import Database, DatabaseUnavailable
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

    It waits for the database, and until then answers only `/healthz` and `/readyz`. A bus that cannot be reached at
    the start is an error, as it is for the scheduler.
    """
    async with AsyncExitStack() as stack:
        database = stack.enter_context(Database(db_url))
        keyring = Keyring(database, require_tokens)
        trouble = await _try_tokens(database, keyring, address)
        served = {}
        for name in partitions:
            served[name] = Partition(name, bus_url, db_url)
            stack.push_async_callback(served[name].close)
        backend = Backend(served, database, keyring)
        with suppress(MissingTopic):
            await backend.partition().log.ends([REPLIES])
        url = await stack.enter_async_context(listening(build(backend, Monitor([backend, *probes])), address))
        stack.callback(backend.stopping.set)
        logged = None
        while trouble:
            if trouble != logged:
                logger.warning("Listening on %s, and waiting for the database: %s", url, logged := trouble)
            await asyncio.sleep(REFRESH_SECONDS)
            trouble = await _try_tokens(database, keyring, address)
        backend.started = True
        stack.push_async_callback(cancel, asyncio.create_task(keyring.follow()))
        logger.info("Serving on %s %s", url, "with tokens." if keyring.required else "to this machine, without tokens.")
        yield url


async def _try_tokens(database: Database, keyring: Keyring, address: Address) -> str | None:
    """Reads the tokens for the first time, or says why that must be tried again."""
    try:
        await asyncio.to_thread(database.check)
        await asyncio.to_thread(keyring.load)
    except DatabaseUnavailable as error:
        return str(error)
    if not (keyring.required or is_loopback(address.host)):
        raise EvenhandError(
            f"Without tokens the gateway listens only on loopback, not on {address.host!r}. "
            "Make one with `evenhand token create`, or give --require-tokens."
        )
    return None
