"""The blocking twin of the client: the async one, on an event loop in a thread of its own."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine, Generator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from evenhand.client.api import Client, Topic
from evenhand.client.asks import AskHandle
from evenhand.client.gangs import Gang
from evenhand.model.errors import EvenhandError
from evenhand.model.messages import Allocation, Message
from evenhand.present.times import Duration

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
Inner = TypeVar("Inner")


class LoopThread:
    """Runs coroutines for any number of other threads."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._calls: set[asyncio.Task[Any]] = set()
        self._lock = threading.Lock()
        self.closed = False
        self._thread = threading.Thread(target=self._loop.run_forever, name="evenhand", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """An interruption, such as Ctrl-C, cancels the work. So does `close`, and the call then raises."""
        with self._lock:
            if self.closed:
                work.close()
                raise Closed
            result = asyncio.run_coroutine_threadsafe(self._track(work), self._loop)
        try:
            return result.result()
        except CancelledError:
            raise Closed from None
        finally:
            if not self.closed:
                result.cancel()

    def close(self, last: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """Ends the calls that are under way, and then runs `last`."""
        with self._lock:
            if self.closed:
                return
            self.closed = True
        try:
            asyncio.run_coroutine_threadsafe(self._finish(last), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _track(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        return await work

    async def _finish(self, last: Callable[[], Coroutine[Any, Any, object]]) -> None:
        for task in self._calls:
            if not task.cancelling():  # One that was interrupted is already cleaning up.
                task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await last()
        await self._loop.shutdown_asyncgens()
        await self._loop.shutdown_default_executor()


class Closed(EvenhandError):
    def __init__(self) -> None:
        super().__init__("The client is closed.")


class _Twin(Generic[Inner]):
    def __init__(self, thread: LoopThread, inner: Inner) -> None:
        self._thread = thread
        self._inner = inner


def _blocking(
    method: Callable[Concatenate[Inner, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Twin[Inner], P], T]:
    return _blocking_as(method, lambda _, result: result)


def _blocking_as(
    method: Callable[Concatenate[Inner, P], Coroutine[Any, Any, T]], twin: Callable[[LoopThread, T], R]
) -> Callable[Concatenate[_Twin[Inner], P], R]:
    def blocking(self: _Twin[Inner], /, *arguments: P.args, **keywords: P.kwargs) -> R:
        return twin(self._thread, self._thread.run(method(self._inner, *arguments, **keywords)))

    functools.update_wrapper(blocking, method)
    return blocking


def _until_closed(method: Callable[P, None]) -> Callable[P, None]:
    @functools.wraps(method)
    def serve(*arguments: P.args, **keywords: P.kwargs) -> None:
        with suppress(Closed):
            method(*arguments, **keywords)

    return serve


class BlockingAskHandle(_Twin[AskHandle]):
    """`AskHandle`, without `await`."""

    def __init__(self, thread: LoopThread, inner: AskHandle) -> None:
        super().__init__(thread, inner)
        self.application_id = inner.application_id
        self.allocation_key = inner.allocation_key
        self.warnings = inner.warnings

    @property
    def allocation_id(self) -> int:
        return self._inner.allocation_id

    @property
    def allocation(self) -> Allocation | None:
        return self._inner.allocation

    allocated = _blocking(AskHandle.allocated)
    ended = _blocking(AskHandle.ended)
    update = _blocking(AskHandle.update)
    release = _blocking(AskHandle.release)


class BlockingGang(_Twin[Gang]):
    """`Gang`, without `await`."""

    def __init__(self, thread: LoopThread, inner: Gang) -> None:
        super().__init__(thread, inner)
        self.application_id = inner.application_id
        self.gang_key = inner.gang_key
        self.members: Mapping[str, BlockingAskHandle] = _blocking_handles(thread, inner.members)
        self.warnings = inner.warnings

    @property
    def allocations(self) -> Mapping[str, Allocation]:
        return self._inner.allocations

    allocated = _blocking(Gang.allocated)
    ended = _blocking(Gang.ended)
    update = _blocking(Gang.update)
    release = _blocking(Gang.release)


def _blocking_handles(thread: LoopThread, handles: Mapping[str, AskHandle]) -> dict[str, BlockingAskHandle]:
    return {key: BlockingAskHandle(thread, handle) for key, handle in handles.items()}


def _blocking_job(thread: LoopThread, job: AskHandle | Gang) -> BlockingAskHandle | BlockingGang:
    return BlockingGang(thread, job) if isinstance(job, Gang) else BlockingAskHandle(thread, job)


class BlockingClient(_Twin[Client]):
    """`Client`, without `await`, for any number of threads. Use it as `with BlockingClient() as client`.

    `on_preemption` and `work` block until they are interrupted, or until another thread closes the client.
    """

    def __init__(
        self,
        bus: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        partition: str | None = None,
        timeout: Duration | None = 30.0,
        actor: str | None = None,
    ) -> None:
        client = Client(bus, url=url, token=token, partition=partition, timeout=timeout, actor=actor)
        super().__init__(LoopThread(), client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Asks and allocations live on."""
        self._thread.close(self._inner.close)

    submit = _blocking(Client.submit)
    remove = _blocking(Client.remove)
    ask = _blocking_as(Client.ask, BlockingAskHandle)
    gang = _blocking_as(Client.gang, BlockingGang)
    attach = _blocking_as(Client.attach, _blocking_job)
    asks = _blocking_as(Client.asks, _blocking_handles)
    send = _blocking(Client.send)
    position = _blocking(Client.position)
    on_preemption = _until_closed(_blocking(Client.on_preemption))
    work = _until_closed(_blocking(Client.work))

    def follow(
        self, topic: Topic, position: int, *, until: int | None = None
    ) -> Generator[tuple[int, Message], None, None]:
        """As `Client.follow`."""
        batches = self._inner._batches(topic, position, until)

        async def next_batch() -> list[tuple[int, Message]] | None:
            return await anext(batches, None)

        # Once `batches` is dropped, its loop closes it.
        while (batch := self._thread.run(next_batch())) is not None:
            yield from batch
