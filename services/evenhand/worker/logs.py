"""Reads the logs of jobs. History says where they are; only this machine's file systems are looked at."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Final

from evenhand.audit import Auditor
from evenhand.audit.answers import AskRow, Life, Story
from evenhand.audit.questions import Why
from evenhand.model.errors import Refused

_READ_BYTES: Final = 1 << 20
_COPY_SECONDS: Final = 0.1
_LOOK_SECONDS_MAX: Final = 5.0  # History is asked less often the longer the job takes.
_LIVES_PER_LOOK: Final = 10  # After the first look. A story also has so many stretches of waiting, which cost time.
_LAG_SECONDS_MAX: Final = 30.0  # How long history may take to show an end that is known to have come.


def first_of_newest_runs(auditor: Auditor, key: str) -> int | None:
    """The lowest allocationID among each ask's last run, if any has run."""
    story = auditor.answer(Why(key, limit=0, outlook=False))
    newest = {ask.allocation_key: ask.allocation_id for ask in _asks_in(story) if ask.node_id}
    return min(newest.values(), default=None)


def _asks_in(story: Story) -> list[AskRow]:
    """With a gang's members in place of the gang, oldest first."""
    return [ask for life in story.lives for ask in life.members or [life.ask]]


class Log:
    """One attempt's file, which may not exist yet. Each line of it gets the `prefix`."""

    def __init__(self, path: str | None, node_id: str | None, prefix: str) -> None:
        self._path = path
        self._node_id = node_id
        self._prefix = prefix.encode()
        self._position = 0
        self._unfinished = b""
        self.trouble: str | None = None  # Why it could not be read the last time.

    def copy(self, to: BinaryIO) -> None:
        """Writes what is new. The file is opened each time, since only then does NFS show all of it."""
        if not self._path:
            self.trouble = f"{self._node_id} is not run by `evenhand worker`, so no log is known"
            return
        path = Path(self._path)
        try:
            if path.exists() and not path.is_file():  # A job could make it a pipe, on which a reader would hang.
                raise OSError(None, "it is not a file")
            file = path.open("rb")
        except OSError as error:
            self.trouble = f"the log is {path} on {self._node_id}, and cannot be read here ({error.strerror})"
            return
        self.trouble = None
        with file:
            file.seek(self._position)
            while part := file.read(_READ_BYTES):
                self._position += len(part)
                to.write(self._prefixed(part) if self._prefix else part)
        to.flush()

    def finish(self, to: BinaryIO) -> None:
        self.copy(to)
        if self._unfinished:
            to.write(self._prefixed(b"\n"))
            to.flush()

    def _prefixed(self, part: bytes) -> bytes:
        """Only whole lines, so that those of several members do not run into each other."""
        lines = (self._unfinished + part).splitlines(keepends=True)
        whole = lines[-1].endswith(b"\n") or len(lines[-1]) > _READ_BYTES
        self._unfinished = b"" if whole else lines.pop()
        return b"".join(self._prefix + line for line in lines)


class Follower:
    """Copies the logs of a job or an application as they grow, from one attempt to the next, and tells why it waits.

    Asks from before `first_id` are passed over.
    """

    def __init__(self, auditor: Auditor, key: str, first_id: int, to: BinaryIO, note: Callable[[str], None]) -> None:
        self._auditor = auditor
        self._key = key
        self._limit = 0
        self._first_id = first_id
        self._to = to
        self._note = note
        self._open: dict[int, Log] = {}
        self._paths: dict[int, str | None] = {}
        self._finished: set[int] = set()
        self._told: set[object] = set()
        self.unread = 0  # The logs that could not be read to their end.

    def read(self) -> None:
        """Copies what there is now."""
        self._look(last=True)

    def follow(self, ended: threading.Event | None = None) -> None:
        """Copies until history shows the job's end. Whoever hears of that sooner sets `ended`."""
        ended = ended or threading.Event()
        began = time.monotonic()
        while not ended.is_set():
            if self._look():
                return
            now = time.monotonic()
            next_look = now + min((now - began) / 4 + 2 * _COPY_SECONDS, _LOOK_SECONDS_MAX)
            while time.monotonic() < next_look and not ended.wait(_COPY_SECONDS):
                for log in self._open.values():
                    log.copy(self._to)
        deadline = time.monotonic() + _LAG_SECONDS_MAX
        while not self._look():
            if time.monotonic() > deadline:
                self._note("History lags, so the output may not be whole. Is the projector running?")
                return
            time.sleep(2 * _COPY_SECONDS)

    def _look(self, last: bool = False) -> bool:
        """Asks history for news. Says whether the job has ended there, and all of its logs have been dealt with."""
        try:
            story = self._auditor.answer(Why(self._key, limit=self._limit, outlook=False))
        except Refused as refusal:
            if refusal.code != "unknown":
                raise
            return False  # History lags.
        self._limit = 0 if story.of_application else _LIVES_PER_LOOK
        asks = [ask for ask in _asks_in(story) if ask.allocation_id >= self._first_id]
        several = len({ask.allocation_key for ask in asks}) > 1
        for ask in asks:
            if ask.node_id and not ask.placeholder and ask.allocation_id not in self._finished:
                self._attend(ask, f"{ask.allocation_key}: " if several else "", last or ask.state == "ENDED")
        if waiting := next((life for life in story.lives if life.ask.state == "WAITING"), None):
            self._tell_why(waiting)
        return bool(asks) and all(ask.state == "ENDED" for ask in asks)

    def _attend(self, ask: AskRow, prefix: str, last: bool) -> None:
        seen_before = ask.allocation_id in self._open
        if not seen_before:
            self._open[ask.allocation_id] = Log(self._path_of(ask), ask.node_id, prefix)
        log = self._open[ask.allocation_id]
        if last:
            self._open.pop(ask.allocation_id).finish(self._to)
            self._finished.add(ask.allocation_id)
            self.unread += log.trouble is not None
        else:
            log.copy(self._to)
        # At first sight, the worker may not have made the file yet.
        if log.trouble and (seen_before or last) and self._is_news(ask.allocation_id):
            self._note(f"{ask.allocation_key}: {log.trouble}.")

    def _path_of(self, ask: AskRow) -> str | None:
        """Only an ask's own story has it. Mostly its newest life will do."""
        for limit in (1, 0):
            if ask.allocation_id not in self._paths:
                lives = self._auditor.answer(Why(ask.allocation_key, limit=limit, outlook=False)).lives
                self._paths |= {life.ask.allocation_id: life.log for life in lives if life.ask.node_id}
        return self._paths.pop(ask.allocation_id, None)

    def _tell_why(self, life: Life) -> None:
        """The outlook takes a simulation, so it is told once an attempt."""
        step = next((step for step in reversed(life.steps) if step.waiting and step.until_nano is None), None)
        if step and self._is_news((life.ask.allocation_id, step.since_nano)):
            self._note(f"It waits. {step.text}")
            if self._is_news((life.ask.allocation_id, "outlook")):
                for now in self._auditor.answer(Why(life.ask.allocation_key, limit=1)).lives:
                    if now.outlook:
                        self._note(now.outlook.text)

    def _is_news(self, occasion: object) -> bool:
        news = occasion not in self._told
        self._told.add(occasion)
        return news
