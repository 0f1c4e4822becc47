"""Runs a service in the foreground: logging to stderr, and a clean stop on SIGTERM or Ctrl-C."""

import asyncio
import json
import logging
import signal
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from evenhand.cli import output

if TYPE_CHECKING:
    from evenhand.operations.monitor import Probe


class _HarmlessFormatter(logging.Formatter):
    """Log lines quote what users sent."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return output.harmless(super().formatMessage(record))


class _JsonFormatter(logging.Formatter):
    """One object a line. A record's `fields` become fields of it."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if str(record.msg).startswith("Partition %s") and isinstance(record.args, tuple):
            line["partition"] = record.args[0]
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "fields", {}))


@asynccontextmanager
async def monitored(host: str, port: int | None, probe: "Probe") -> AsyncIterator[None]:
    """With a port, serves the probe's metrics and health for as long as the block."""
    if port is None:
        yield
        return
    from evenhand.operations.monitor import Monitor
    from evenhand.operations.server import Address

    async with Monitor([probe]).serving(Address(host, port)):
        yield


def run_service(service: Coroutine[Any, Any, None], log_format: str = "text", log_level: str = "info") -> None:
    """The service runs until it is cancelled. A signal does that, and a second one cuts its clean-up short."""
    handler = logging.StreamHandler()
    text = _HarmlessFormatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text)
    logging.getLogger("evenhand").setLevel(log_level.upper())
    logger = logging.getLogger()  # The libraries' warnings come in the same form.
    logger.addHandler(handler)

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
