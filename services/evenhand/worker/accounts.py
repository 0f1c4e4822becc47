"""As whom a job runs. Whoever may ask can run commands, so it is never root."""

import os
import pwd
from typing import NamedTuple

from evenhand.model.errors import Refused


class Account(NamedTuple):
    name: str
    home: str
    uid: int
    gid: int
    groups: list[int]


class Accounts:
    """All jobs run as `user`, or each as its own user, or else as the worker's."""

    def __init__(self, user: str | None = None, as_job_user: bool = False) -> None:
        if user is not None and as_job_user:
            raise Refused("Give --user or --as-job-user, but not both.")
        if os.geteuid() != 0:
            self.shared: Account | None = _own()
            if as_job_user or user not in (None, _own().name):
                raise Refused("Only a worker that is started as root can run jobs as another user.")
        elif user is not None:
            self.shared = _unprivileged(user)
        elif as_job_user:
            self.shared = None
        else:
            raise Refused(
                "Whoever may ask can run commands here, so jobs never run as root. Give --user with an unprivileged"
                " user for all jobs, such as nobody, or --as-job-user to run each as the user who submitted it."
            )

    def __str__(self) -> str:
        return self.shared.name if self.shared else "their own users"

    def of(self, job_user: str) -> Account:
        return self.shared or _unprivileged(job_user)


def _own() -> Account:
    try:
        entry = pwd.getpwuid(os.geteuid())
        name, home = entry.pw_name, entry.pw_dir
    except KeyError:  # A container may run under a number that has no account.
        name, home = str(os.geteuid()), os.getenv("HOME", "/")
    return Account(name, home, os.geteuid(), os.getegid(), os.getgroups())


def _unprivileged(name: str) -> Account:
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise Refused(f"This machine has no user {name!r}.") from None
    groups = os.getgrouplist(name, entry.pw_gid)
    if entry.pw_uid == 0 or 0 in groups:
        raise Refused(f"The user {name!r} is root or in root's group, and jobs never run with those rights.")
    return Account(name, entry.pw_dir, entry.pw_uid, entry.pw_gid, groups)
