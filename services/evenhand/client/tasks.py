"""What the client needs beyond asyncio: to end tasks, to wait for conditions, and to call users' functions."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

from evenhand.bus.parts import cancel as cancel
from evenhand.bus.parts import wait
from evenhand.client.errors import TimedOut
from evenhand.present.times import Duration, parse_duration

T = TypeVar("T")


def seconds_of(timeout: Duration | None) -> float | None:
    """A number stays as it is, since what is left until a deadline may be below zero."""
    if isinstance(timeout, timedelta):
        return timeout.total_seconds()
    return parse_duration(timeout, "timeout") if isinstance(timeout, str) else timeout


@asynccontextmanager
async def within(timeout: Duration | None, complaint: Callable[[float], str]) -> AsyncIterator[None]:
    """The `complaint` is given the timeout's seconds."""
    seconds = seconds_of(timeout)
    try:
        async with asyncio.timeout(seconds) as limit:
            yield
    except TimeoutError:
        if limit.expired():
            raise TimedOut(complaint(seconds or 0)) from None
        raise


async def call(function: Callable[..., T | Awaitable[T]], *arguments: object) -> T:
    """Calls a user's function. A plain one gets a thread of its own, since it may block for minutes."""
    result = function(*arguments) if inspect.iscoroutinefunction(function) else await _in_thread(function, arguments)
    return cast(T, await result if inspect.isawaitable(result) else result)


def _in_thread(function: Callable[..., T], arguments: tuple[object, ...]) -> Awaitable[T]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="evenhand-callback", daemon=True).start()
    return asyncio.wrap_future(outcome)


class Signal:
    """Wakes all who wait for some state to change."""

    def __init__(self) -> None:
        self._event: asyncio.Event | None = None

    def notify(self) -> None:
        if self._event:
            self._event.set()
            self._event = None

    async def wait(self, timeout: float | None = None) -> None:
        """Returns at the next change, or after `timeout` seconds."""
        self._event = self._event or asyncio.Event()
        await wait(self._event, timeout)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.wait()


class Crew:
    """Tasks that end together. Unlike with a TaskGroup, `result` raises the first failure as it is."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: BaseException | None = None
        self._changed = Signal()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def result(self, task: asyncio.Task[T]) -> T:
        """Waits for one of the tasks to end, or for any to fail."""
        await self._changed.until(lambda: self._failure or task.done())
        if self._failure:
            raise self._failure
        return task.result()

    async def close(self) -> None:
        while self._tasks:
            tasks, self._tasks = self._tasks, set()
            await cancel(*tasks)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        failure = None if task.cancelled() else task.exception()
        self._failure = self._failure or failure
        self._changed.notify()
