"""The auditor that reads history from its database."""

from collections.abc import Callable
from typing import Any, Final, cast

import msgspec

from evenhand.audit import apps, asks, changes, events, nodes, preemptions, queues, shortfalls, story, usage
from evenhand.audit import questions as q
from evenhand.audit.auditor import Auditor
from evenhand.audit.names import with_known_names
from evenhand.audit.scope import Scope, open_scope
from evenhand.history import Database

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
    q.Shortfalls: shortfalls.listing,
    q.Configurations: changes.configurations,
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

    def answer(self, question: q.Question[q.Result]) -> q.Result:
        # Constructing a record checks nothing.
        question = q.from_parameters(type(question), msgspec.to_builtins(question))
        if not self._checked:
            self._database.check()
            self._checked = True
        with self._database.read() as connection:
            if self._database.postgresql:
                # Look-ups for each row make a query seem costly, and compiling it would take longer than running it.
                connection.exec_driver_sql("SET LOCAL jit = off")
            scope = open_scope(connection, self._partition, question)
            return cast(q.Result, _ANSWERERS[type(question)](scope, with_known_names(scope, question)))

    def close(self) -> None:
        self._database.close()
