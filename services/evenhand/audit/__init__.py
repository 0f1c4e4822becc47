"""Questions to history: what was the state at any moment, why did an ask wait, who preempted whom, who used what.

with Audit("postgresql://db/evenhand") as audit:
    story = audit.answer(questions.Why("train-7"))
"""

from evenhand.audit import answers, questions
from evenhand.audit.auditor import Auditor
from evenhand.audit.remote import RemoteAudit
from evenhand.audit.sql import Audit

__all__ = ["Audit", "Auditor", "RemoteAudit", "answers", "questions"]
