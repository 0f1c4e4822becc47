"""The life of an application: which event takes it from which state to which."""

from typing import Final, Literal, TypeAlias

from evenhand.engine.state.entities import App, Ask
from evenhand.model.facts import AppState

AppEvent: TypeAlias = Literal[
    "ASKED",  # It has a new ask.
    "STARTED",  # A real ask was allocated, or its placeholders have reached `placeholderAsk`.
    "WORK_ENDED",  # Nothing is left, or only allocated placeholders that outlive the last real allocation.
    "SOFT_GANG_TIMED_OUT",
    "HARD_GANG_TIMED_OUT",
    "PLACEHOLDERS_GONE",  # The last allocated placeholder has ended, after a gang timeout.
    "CLOSED",  # Its `completingTimeout` has passed, and no placeholder is left.
]

# An event that a state does not list changes nothing.
NEXT_STATE: Final[dict[AppState, dict[AppEvent, AppState]]] = {
    "NEW": {"ASKED": "ACCEPTED"},
    "ACCEPTED": {
        "STARTED": "RUNNING",
        "WORK_ENDED": "COMPLETING",
        "SOFT_GANG_TIMED_OUT": "RESUMING",
        "HARD_GANG_TIMED_OUT": "FAILING",
    },
    "RUNNING": {"WORK_ENDED": "COMPLETING"},
    "COMPLETING": {"ASKED": "RUNNING", "CLOSED": "COMPLETED"},
    "RESUMING": {"STARTED": "RUNNING", "PLACEHOLDERS_GONE": "ACCEPTED"},
    "FAILING": {"PLACEHOLDERS_GONE": "FAILED"},
    "COMPLETED": {},
    "FAILED": {},
}
ENDED: Final = frozenset(state for state, events in NEXT_STATE.items() if not events)  # It has left its queue.


def starts_application(allocation: Ask) -> bool:
    """Whether a new allocation is the event STARTED."""
    app = allocation.app
    return not allocation.spec.placeholder or (app.gang_complete and bool(app.spec.placeholder_ask))


def event_after_end(ask: Ask) -> AppEvent | None:
    """What the end of an ask or allocation means for its application."""
    app = ask.app
    if app.state == "RUNNING" and len(app.asks) > app.placeholders_allocated:
        return None
    if not app.placeholders_allocated:
        if app.closing:
            return "CLOSED"
        if app.state == "RESUMING" or (app.state == "FAILING" and not app.asks):
            return "PLACEHOLDERS_GONE"
    was_real_allocation = ask.node is not None and not ask.spec.placeholder
    if not app.asks or (was_real_allocation and len(app.asks) == app.placeholders_allocated):
        return "WORK_ENDED"
    return None


def counted_by_queues(app: App) -> bool:
    """Whether it counts toward the `maxapplications` of the queues on its path."""
    return app.state == "RUNNING" or bool(app.claims or (app.allocated and app.state != "COMPLETING"))


def counted_by_limits(app: App) -> bool:
    """Whether it counts toward the `maxapplications` of its user's and its group's limits."""
    return app.started or bool(app.claims)


def needs_admission(app: App) -> bool:
    """Whether a full count would hold it."""
    return app.state == "ACCEPTED" and not counted_by_queues(app)
