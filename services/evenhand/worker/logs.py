"""Reads the logs of jobs. History says where they are; only this machine's file systems are looked at."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, Final

from evenhand.audit import Auditor
from evenhand.audit.answers import Life
from evenhand.audit.questions import Why
from evenhand.model.errors import Refused

_READ_BYTES: Final = 1 << 20
_COPY_SECONDS: Final = 0.1
_LOOK_SECONDS_MAX: Final = 5.0  # History is asked less often the longer the job takes.
_LAG_SECONDS_MAX: Final = 30.0  # How long history may take to show an end that is known to have come.


def lives_of(auditor: Auditor, key: str) -> list[Life]:
    """Of an ask, or of the asks of a gang or an application, oldest first."""
    return sorted(auditor.answer(Why(key, limit=0)).lives, key=lambda life: life.ask.allocation_id)


def newest_runs(lives: Sequence[Life]) -> list[Life]:
    """For each key, the last life that got a node."""
    return list({life.ask.allocation_key: life for life in lives if life.ask.node_id}.values())


class Log:
    """One attempt's file, which may not exist yet. Each line of it gets the `prefix`."""

    def __init__(self, life: Life, prefix: str) -> None:
        self.life = life
        self._prefix = prefix.encode()
        self._position = 0
        self._unfinished = b""
        self.trouble: str | None = None  # Why it could not be read the last time.

    def copy(self, to: BinaryIO) -> None:
        """Writes what is new. The file is opened each time, since only then does NFS show all of it."""
        if not self.life.log:
            self.trouble = f"{self.life.ask.node_id} is not run by `evenhand worker`, so no log is known"
            return
        path = Path(self.life.log)
        try:
            if path.exists() and not path.is_file():  # A job could make it a pipe, on which a reader would hang.
                raise OSError(None, "it is not a file")
            file = path.open("rb")
        except OSError as error:
            self.trouble = f"the log is {path} on {self.life.ask.node_id}, and cannot be read here ({error.strerror})"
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
    """Copies the logs of some keys as they grow, from one attempt to the next, and tells why the job waits.

    Lives from before `first_id` are passed over.
    """

    def __init__(
        self, auditor: Auditor, keys: Sequence[str], first_id: int, to: BinaryIO, note: Callable[[str], None]
    ) -> None:
        self._auditor = auditor
        self._keys = keys
        self._first_id = first_id
        self._to = to
        self._note = note
        self._open: dict[int, Log] = {}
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
            known = [life for key in self._keys for life in lives_of(self._auditor, key)]
        except Refused as refusal:
            if refusal.code != "unknown":
                raise
            return False  # History lags.
        lives = [life for life in known if life.ask.allocation_id >= self._first_id]
        several = len({life.ask.allocation_key for life in lives}) > 1
        for life in sorted(lives, key=lambda life: life.ask.allocation_id):
            if life.ask.node_id and life.ask.allocation_id not in self._finished:
                self._attend(life, f"{life.ask.allocation_key}: " if several else "", last or life.ask.state == "ENDED")
        if waiting := next((life for life in lives if life.ask.state == "WAITING"), None):
            self._tell_why(waiting)
        return bool(lives) and all(life.ask.state == "ENDED" for life in lives)

    def _attend(self, life: Life, prefix: str, last: bool) -> None:
        ask = life.ask
        seen_before = ask.allocation_id in self._open
        log = self._open.setdefault(ask.allocation_id, Log(life, prefix))
        if last:
            self._open.pop(ask.allocation_id).finish(self._to)
            self._finished.add(ask.allocation_id)
            self.unread += log.trouble is not None
        else:
            log.copy(self._to)
        # At first sight, the worker may not have made the file yet.
        if log.trouble and (seen_before or last):
            self._once(ask.allocation_id, f"{ask.allocation_key}: {log.trouble}.")

    def _tell_why(self, life: Life) -> None:
        if step := next((step for step in reversed(life.steps) if step.waiting and step.until_nano is None), None):
            self._once((life.ask.allocation_id, step.since_nano), f"It waits. {step.text}")

    def _once(self, occasion: object, text: str) -> None:
        if occasion not in self._told:
            self._told.add(occasion)
            self._note(text)
