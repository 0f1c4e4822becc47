"""The scheduler service: for each partition it stands by, takes over, and decides."""

from evenhand.scheduler.service import Scheduler, serve
from evenhand.scheduler.settings import Settings
from evenhand.scheduler.status import Status

__all__ = ["Scheduler", "Settings", "Status", "serve"]
