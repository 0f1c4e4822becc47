"""Submitting an application whose name may be in use already."""

from evenhand.client.connection import Connection
from evenhand.client.queries import TooOld, query
from evenhand.model.commands import RemoveApplication, SubmitApplication
from evenhand.model.errors import Refused
from evenhand.model.messages import ApplicationState, QueryResult


async def submit_or_join(connection: Connection, application: SubmitApplication) -> None:
    """Work that joined another user's or queue's application would run and be charged as theirs."""
    while True:
        [reply] = await connection.require(application, harmless=["conflict"])
        if reply.accepted:
            return None
        try:
            [result] = await query(connection, application_id=application.application_id, keys=[])
        except TooOld:
            return None
        if result.application:  # Or else it has just ended.
            return check_same(application, result)


async def submit_anew(connection: Connection, application: SubmitApplication, result: QueryResult | None) -> None:
    """Submits it, in place of the user's own of that name if all its work has ended. `result` tells about that one."""
    known = result and result.application
    if result and known and known.state == "COMPLETING" and _same_user(application, result):
        removal = RemoveApplication(application.application_id, graceful=True, message="it is submitted anew")
        await connection.require(removal, harmless=["unknown"])
    await connection.require(application)


def check_same(application: SubmitApplication, result: QueryResult) -> None:
    known = result.application
    assert known
    if not _same_user(application, result):
        raise Refused(f"application {application.application_id!r} exists, for the user {known.user!r}", "conflict")
    if not _same_queue(application.queue, known):
        raise Refused(f"application {application.application_id!r} exists, in the queue {known.queue}", "conflict")


def _same_user(application: SubmitApplication, result: QueryResult) -> bool:
    return bool(result.application and result.application.user == (result.producer or application.user))


def _same_queue(wanted: str, known: ApplicationState) -> bool:
    """Placement rules may have put it elsewhere than it asked, and would do so again."""
    return not wanted or wanted.lower() in (known.queue, known.queue.removeprefix("root."), known.asked_queue.lower())
