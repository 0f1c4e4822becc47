"""Waiting for a condition, with room for a loaded machine."""

import asyncio
import inspect
import time

TIMEOUT = 60


def wait_for(condition, timeout=TIMEOUT):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, condition)
        time.sleep(0.05)
    return value


async def eventually(condition, timeout=TIMEOUT):
    """As `wait_for`; the condition may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        _check(deadline, condition)
        await asyncio.sleep(0.05)


def _check(deadline, condition):
    assert time.monotonic() < deadline, f"Gave up waiting for {condition}"
