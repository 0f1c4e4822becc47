"""The policy for tokens with a scope, against every record that one can be shown."""

from typing import get_args

import msgspec

from evenhand.audit import Audit, questions
from evenhand.audit.tenancy.redaction import HIDDEN, Tenant, fields_with_text, leaves_of
from evenhand.model import commands
from evenhand.model.messages import Message
from evenhand.model.record import Record
from evenhand.operations.status import Status
from tests.audit.scripts import OWN, drain, takeover

EXPORTED = (commands.RegisterNode, commands.SubmitApplication, commands.Ask, commands.AskGang, commands.Release)
EXPORTED += (commands.UpdateAsk, commands.UpdateNode, commands.DrainNode)


def records_within(annotation, found):
    for leaf in leaves_of(annotation):
        if isinstance(leaf, type) and issubclass(leaf, msgspec.Struct) and leaf not in found:
            found.add(leaf)
            for field in msgspec.structs.fields(leaf):
                records_within(field.type, found)
    return found


def test_each_field_with_text_is_listed_as_public_or_private():
    """One that is not listed leaks nothing, but is hidden even from the tenant whose it is."""
    found = set()
    for kind in (*map(questions.answer_type, questions.ROUTES), *get_args(Message), Status, *EXPORTED):
        records_within(kind, found)
    assert len(found) > 35
    unlisted = {
        f"{kind.__name__}.{name}"
        for kind in found
        for name, privacy in fields_with_text(kind).items()
        if privacy == "unlisted"
    }
    assert unlisted == set(), "add these to evenhand.audit.tenancy.fields"


def test_what_is_not_listed_is_hidden():
    class Note(Record, frozen=True):
        user: str

    class Novel(Record, frozen=True):
        queue: str
        amount: int
        secret: str
        secrets: dict[str, tuple[str, ...]]
        anything: object
        note: Note

    shown = Tenant("root.a").redacted(Novel("root.a", 4, "x", {"x": ("x",)}, b"x", Note("x")))
    assert shown == Novel("root.a", 4, HIDDEN, {}, None, Note(HIDDEN))


def test_a_user_of_two_tenants_is_not_found_as_the_other_ones_preemptor(history):
    commands = takeover()
    run = history.play([*commands, commands[2] | {"applicationID": "also", "user": "alice", "at": 10}])
    by_alice = questions.Preemptions(user="alice")
    with Audit(run.url, run.partition) as audit:
        assert len(audit.answer(by_alice).rows) == 1
        [row] = audit.for_tenant(Tenant("root.a")).answer(by_alice).rows
        assert (row.user, row.preemptor_user) == (HIDDEN, "alice")
        assert audit.for_tenant(Tenant("root.b")).answer(by_alice).rows == ()


def test_a_tenant_learns_when_anothers_job_starts_but_not_who_uses_that_queue(history):
    script = takeover(properties=OWN | {"fairshare.halflife": "1h"}, owner={"guaranteed": None})
    run = history.play([*script, drain("n1", evictAfter=50, reason="a secret", actor="olga")], until=20)
    with Audit(run.url, run.partition) as audit:
        own, other = (audit.for_tenant(Tenant(scope)) for scope in ("root.a", "root.b"))
        whole, part = (each.answer(questions.Why("k")).lives[0].outlook for each in (own, other))
        assert part == msgspec.structs.replace(whole, text=HIDDEN) != whole
        users = [[row.user for row in each.answer(questions.DescribeQueue("root")).users] for each in (own, other)]
        assert users == [[HIDDEN], ["bob"]]
        shown = own.answer(questions.DescribeNode("n1")).node.drain
        assert (shown.evict_nano, shown.reason, shown.actor) == (60 * 10**9, HIDDEN, HIDDEN)
