"""Questions to history: what was the state at any moment, why did an ask wait, who preempted whom, who used what.

with Audit("postgresql://db/evenhand") as audit:
    story = audit.answer(questions.Why("train-7"))
"""

from evenhand.audit import answers, questions
from evenhand.audit.auditor import Auditor
from evenhand.audit.remote import RemoteAudit
from evenhand.audit.sql import Audit
from evenhand.bus import BusError, Denied, Unavailable, Unreachable
from evenhand.config.difference import Change, Setting
from evenhand.history import DatabaseUnavailable
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.facts import Standing
from evenhand.model.messages import EventRecord, Preemptor
from evenhand.model.quantities import Resource
from evenhand.model.settings import Acl, Limit

__all__ = [
    "Acl",
    "Audit",
    "Auditor",
    "BusError",
    "Change",
    "DatabaseUnavailable",
    "Denied",
    "EvenhandError",
    "EventRecord",
    "Limit",
    "Preemptor",
    "Refused",
    "RemoteAudit",
    "Resource",
    "Setting",
    "Standing",
    "Unavailable",
    "Unreachable",
    "answers",
    "questions",
]
