"""Asks history every kind of question, so that two histories can be compared."""

from contextlib import contextmanager
from itertools import count

import msgspec
import pytest

from evenhand.archive.plan import make_plan
from evenhand.archive.prune import prune
from evenhand.audit import questions as q
from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource

USAGE_BY = "queue,user,node:zone"


async def prune_before(log, database, before, keep=("node:zone",)):
    return await prune(log, database, "default", await make_plan(log, database, "default", before, list(keep)))


def plain(answer):
    """Without its freshness. Sums of floats may differ in their last digits."""

    def rounded(value):
        if isinstance(value, dict):
            return {name: rounded(item) for name, item in value.items() if name != "freshness"}
        if isinstance(value, list | tuple):
            return list(map(rounded, value))
        return pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value

    return rounded(msgspec.json.decode(msgspec.json.encode(answer, enc_hook=Resource.json)))


def questions_about(audit, since, until):
    """About a window, and moments in it. The stories are of work that began in it."""
    window = {"since": since, "until": until}
    found = [q.Events(**window), q.Preemptions(**window), q.Takings(**window), q.Shortfalls(**window)]
    found += [q.Waits(**window), q.Excesses(**window)]
    found += [q.Usage(by=f"{USAGE_BY},app", **window), q.QueueHistory(queue="root", **window)]
    for at in (since, (since + until) // 2, until):
        found += [q.Queues(at=at), q.Nodes(at=at), q.Apps(at=at), q.Asks(at=at), q.Configurations(at=at, limit=1)]
    asks = [ask for ask in audit.rows(q.Asks(at=until, ended=True)) if ask.asked_nano > since]
    found += [q.Why(ask.allocation_key, at=until, limit=1, outlook=False) for ask in asks[-6:]]
    return found


def answers(audit, asked):
    """Keyed by the question, so that a difference names it."""

    def answer(question):
        if isinstance(question, q.Why):
            return audit.answer(question).lives
        if isinstance(question, q.Listing):
            return list(audit.rows(question, 1 if question.limit == 1 else 0))
        return audit.answer(question)

    found = {}
    for question in asked:
        try:
            found[repr(question)] = plain(answer(question))
        except Refused as refusal:
            found[repr(question)] = str(refusal)
    return found


class Killed(BaseException):
    pass


@contextmanager
def killed_at(moment, log, database=None):
    """Raises `Killed` just before or just after one write, to the log or the database. They count from 0."""
    turns = count()

    def tick():
        if next(turns) == moment:
            raise Killed

    def guarded(write):
        async def call(*arguments):
            tick()
            result = await write(*arguments)
            tick()
            return result

        return call

    async def writer(real=log.writer):
        opened = await real()
        opened.commit = guarded(opened.commit)
        return opened

    @contextmanager
    def transaction(real=database and database.write):
        with real() as connection:
            yield connection
            tick()
        tick()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "append", guarded(log.append))
        patch.setattr(log, "trim", guarded(log.trim))
        patch.setattr(log, "writer", writer)
        if database:
            patch.setattr(database, "write", transaction)
        yield
