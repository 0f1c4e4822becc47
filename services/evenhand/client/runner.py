"""What a worker needs from its user: a way to run allocations on this machine."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable

from evenhand.model.messages import Allocation


class Runner(ABC):
    """Each method may be plain, and then runs in a thread of its own, or `async`.

    A failure of `start` releases the allocation, with the error as its message. Any other failure ends the worker.
    """

    @abstractmethod
    def start(self, allocation: Allocation) -> Awaitable[None] | None:
        """Starts the work and returns. Work that was interrupted is started again, with the same `allocation_id`."""

    @abstractmethod
    def wait(self, allocation_id: int) -> Awaitable[int | None] | int | None:
        """Returns once nothing of the work is running, with its exit code if it has one."""

    @abstractmethod
    def stop(self, allocation_id: int, seconds: float) -> Awaitable[None] | None:
        """Asks the work to stop, and returns. It is killed after `seconds`. It may have just ended."""

    @abstractmethod
    def kill(self, allocation_id: int) -> Awaitable[None] | None:
        """Ends the work by force. It may have just ended."""

    def recover(self) -> Awaitable[Iterable[int]] | Iterable[int]:
        """The allocations that an earlier worker left running, or that have finished by themselves since."""
        return ()

    def renewed(self, seconds: float) -> Awaitable[None] | None:
        """The lease was renewed. Work that can outlive the worker must end by itself `seconds` after the last call."""
        return None

    def forget(self, allocation_id: int) -> Awaitable[None] | None:
        """The allocation is over, and the scheduler knows. Whatever was kept for `recover` can go."""
        return None


class StartFailed(Exception):
    """From `Runner.start`, this gives the allocation's Release its message and exit code."""

    def __init__(self, cause: str, exit_code: int) -> None:
        super().__init__(cause)
        self.exit_code = exit_code
