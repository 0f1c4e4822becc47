"""An event loop whose time passes only when nothing is left to do, so that a run is quick and repeats exactly."""

import asyncio
import functools
import selectors

STEP_SECONDS = 0.002


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and nothing will wake any"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._virtual = _Selector()
        super().__init__(self._virtual)

    def time(self):
        return self._virtual.now

    def run_in_executor(self, executor, func, *args):
        """Work for a thread is done in one piece, a moment later. Like a thread, it cannot be cancelled."""
        future = self.create_future()

        def work():
            try:
                result = func(*args)
            except Exception as error:
                if not future.done():
                    future.set_exception(error)
            else:
                if not future.done():
                    future.set_result(result)

        self.call_later(STEP_SECONDS, work)
        return future


def run_virtually(story):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(story)


async def until(condition, seconds=60.0):
    async with asyncio.timeout(seconds):
        while not (found := condition()):
            await asyncio.sleep(0.05)
    return found


def virtually(test):
    """Makes a plain test of an async one."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        run_virtually(test(*arguments, **fixtures))

    return run
