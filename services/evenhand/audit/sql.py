"""The auditor that reads history from its database."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Final, cast

import msgspec

from evenhand.audit import questions as q
from evenhand.audit.answers import Comparison, Rules, Verdict
from evenhand.audit.auditor import Auditor
from evenhand.audit.queries import (
    apps,
    asks,
    changes,
    events,
    guarantees,
    names,
    nodes,
    preemptions,
    queues,
    usage,
    waits,
)
from evenhand.audit.queries.scope import Scope, open_scope
from evenhand.audit.tenancy import asking
from evenhand.audit.tenancy.redaction import Tenant
from evenhand.audit.why import story
from evenhand.bus import Log, open_bus
from evenhand.history import Database, rows

_ANSWERERS: Final[dict[type[q.Question[Any]], Callable[[Scope, Any], object]]] = {
    q.Queues: queues.listing,
    q.Nodes: nodes.listing,
    q.Apps: apps.listing,
    q.Asks: asks.listing,
    q.Events: events.search,
    q.Preemptions: preemptions.search,
    q.Takings: preemptions.takings,
    q.QueueHistory: changes.history,
    q.Usage: usage.listing,
    q.Waits: waits.listing,
    q.Shortfalls: guarantees.shortfalls,
    q.Excesses: guarantees.excesses,
    q.Configurations: changes.configurations,
    q.Names: names.search,
    q.Why: story.tell,
    q.DescribeQueue: queues.describe,
    q.DescribeNode: nodes.describe,
    q.DescribeApp: apps.describe,
    q.Overview: queues.overview,
    q.Lag: lambda scope, _: scope.freshness,
}


class Audit(Auditor):
    """Safe to share between threads. It connects at the first question, and answers each from one snapshot."""

    def __init__(self, db_url: str, partition: str = "default") -> None:
        self._database = Database(db_url)
        self._partition = partition
        self._checked = False
        self._tenant: Tenant | None = None

    def answer(self, question: q.Question[q.Result]) -> q.Result:
        # Constructing a record checks nothing.
        question = q.from_parameters(type(question), msgspec.to_builtins(question))
        with self._checked_database().read() as connection:
            if self._database.postgresql:
                # Look-ups for each row make a query seem costly, and compiling it would take longer than running it.
                connection.exec_driver_sql("SET LOCAL jit = off")
            scope = open_scope(connection, self._partition, question)
            answerer = cast(Callable[[Scope, Any], q.Result], _ANSWERERS[type(question)])
            if self._tenant is None:
                return answerer(scope, names.with_known_names(scope, question))
            return asking.answer(self._tenant, scope, question, answerer)

    def whatif(
        self, config_text: str | None, since: q.Moment = None, until: q.Moment = None, *, rules: Rules | None = None
    ) -> Comparison:
        """The recorded demand under this `queues.yaml`, or with None under the recorded ones, beside what happened.

        `rules` takes the place of their `scheduling.rules`.
        """
        # The replays bring in the engine and Alembic, which a question does not need.
        from evenhand.audit.replay.whatif import whatif

        if self._tenant:
            raise self._tenant.refusal("replay other queues' demand")
        return whatif(self._checked_database(), self._partition, config_text, since, until, rules=rules)

    def export(self, since: q.Moment = None, until: q.Moment = None, configurations: bool = True) -> Iterator[bytes]:
        """The demand that `whatif` replays, as the lines of a command file."""
        from evenhand.audit.replay.whatif import export

        return export(self._checked_database(), self._partition, since, until, configurations, self._tenant)

    def verify(self, bus_url: str) -> Verdict:
        """Compares the tables with the log. Like `rebuild`, it runs an event loop of its own."""
        from evenhand.audit.replay.verify import verify

        return asyncio.run(self._with_log(bus_url, verify))

    def rebuild(self, bus_url: str) -> None:
        """Makes the partition's rows anew from the log, in one transaction."""
        from evenhand.audit.replay.rebuild import rebuild

        asyncio.run(self._with_log(bus_url, rebuild))

    async def check_against(self, log: Log) -> None:
        """Raises unless the log still holds the very entry at which history stands. It is far quicker than `verify`."""
        from evenhand.history.batches import check_fit
        from evenhand.history.recorder import read_position

        def position() -> rows.Position:
            with self._checked_database().read() as connection:
                return read_position(connection, self._partition)

        await check_fit(log, await asyncio.to_thread(position))

    def for_tenant(self, tenant: Tenant) -> "Audit":
        """The gateway's view for a token with a scope. It shares the connections, so it needs no closing."""
        view = copy.copy(self)
        view._tenant = tenant
        return view

    def close(self) -> None:
        self._database.close()

    async def _with_log(self, bus_url: str, job: Callable[[Log, Database, str], Awaitable[q.Result]]) -> q.Result:
        async with open_bus(bus_url) as bus:
            return await job(bus.log(self._partition), self._checked_database(), self._partition)

    def _checked_database(self) -> Database:
        if not self._checked:
            self._database.check()
            self._checked = True
        return self._database
