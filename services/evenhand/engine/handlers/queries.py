"""Answers Query from the state. Nothing changes and nothing is journalled, so a repeat is answered afresh."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Final

from evenhand.engine.messages import MessageBuilder
from evenhand.engine.state.entities import App, Ask
from evenhand.engine.state.fold import State
from evenhand.model import limits
from evenhand.model.commands import Query
from evenhand.model.errors import Refused
from evenhand.model.messages import ApplicationState, AskState, QueryResult

_PAGE_BYTES: Final = limits.RECORD_BYTES_MAX * 9 // 10  # The rest is for the Reply around the asks.


class Queries:
    """Those of one batch. Past a bound on their work the rest are turned away, so that scheduling goes on."""

    def __init__(self, state: State, builder: MessageBuilder) -> None:
        self._state = state
        self._builder = builder
        self._looked_at = 0
        self._bytes = 0

    def answer(self, query: Query) -> QueryResult:
        """The sender's right to send it has been checked. That leaves which jobs they may see."""
        if self._looked_at > limits.QUERIED_ASKS_MAX or self._bytes > limits.QUERIED_BYTES_MAX:
            raise Refused("the scheduler has too many queries at once; send it again", "busy")
        role = query.sender.role if query.sender else None
        producer = query.sender.user if query.sender and role == "producer" else None
        app = self._state.apps.get(query.application_id or "")
        asks = [ask for ask in self._candidates(query, app) if _selects(query, producer, ask)]
        page = self._page(map(self._state_of, sorted(asks, key=attrgetter("spec.allocation_id"))))
        return QueryResult(
            sequence=self._builder.sequences().decisions,
            gangs=False,
            producer=producer,
            application=_described(app) if app and role != "node" else None,
            asks=page,
            more=len(page) < len(asks),
        )

    def _candidates(self, query: Query, app: App | None) -> Iterable[Ask]:
        """The narrowest set that the state keeps."""
        state = self._state
        if query.keys is not None:
            asks = {key: state.asks[key] for key in query.keys if key in state.asks}
        elif query.node_id is not None:
            asks = state.nodes[query.node_id].allocations if query.node_id in state.nodes else {}
        elif query.application_id is not None:
            asks = app.asks if app else {}
        else:
            asks = state.asks
        self._looked_at += len(asks)
        return asks.values()

    def _page(self, states: Iterable[AskState]) -> tuple[AskState, ...]:
        page: list[AskState] = []
        size = 0
        for state in states:
            size += len(repr(state).encode())  # Its encoding is never longer.
            if size > _PAGE_BYTES:
                if not page:
                    raise Refused(f"the ask {state.allocation_key!r} is too large to describe in a Reply", "limit")
                break
            page.append(state)
        self._bytes += size
        return tuple(page)

    def _state_of(self, ask: Ask) -> AskState:
        return AskState(
            application_id=ask.app.id,
            allocation_key=ask.key,
            allocation_id=ask.spec.allocation_id,
            job_id=ask.spec.allocation_id,
            gang_key=None,
            user=ask.app.spec.user,
            resource=ask.size.resource,
            attempt=1,
            live=True,
            finished=False,
            allocation=self._builder.allocation_again(ask),
            requested=self._builder.request_again(ask),
        )


def _selects(query: Query, producer: str | None, ask: Ask) -> bool:
    return (
        (ask.ending is not None or not query.requested)
        and ask.spec.allocation_id > query.after
        and query.application_id in (None, ask.app.id)
        and query.node_id in (None, ask.node and ask.node.id)
        and producer in (None, ask.app.spec.user)
    )


def _described(app: App) -> ApplicationState:
    return ApplicationState(app.spec.user, app.queue.path, app.spec.requested_queue, app.state)
