"""Runs a service in the foreground: logging to stderr, and a clean stop on SIGTERM or Ctrl-C."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from evenhand.cli import output


class _HarmlessFormatter(logging.Formatter):
    """Log lines quote what users sent."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return output.harmless(super().formatMessage(record))


def run_service(service: Coroutine[Any, Any, None]) -> None:
    """The service runs until it is cancelled. A signal does that, and a second one cuts its clean-up short."""
    handler = logging.StreamHandler()
    handler.setFormatter(_HarmlessFormatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("evenhand")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)

    async def until_signal() -> None:
        task = asyncio.create_task(service)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    try:
        asyncio.run(until_signal())
    finally:
        logger.removeHandler(handler)
