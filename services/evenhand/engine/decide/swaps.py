"""Replacing a placeholder by a real ask of its task group. Every set of rules does this in the same way."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from evenhand.engine.index.placeholders import Placeholders
from evenhand.engine.rules.fit import ends_in_time, suits
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.transitions import Transitions

NoSwap: TypeAlias = Literal["GANG_INCOMPLETE", "NO_PLACEHOLDER_READY", "NO_NODE_FOR_SWAP"]


def try_swap(
    transitions: Transitions, placeholders: Placeholders, ask: Ask, find_node: Callable[[], Node | None]
) -> NoSwap | None:
    """Takes one step for an ask that is kept for a placeholder and not yet paired, or says why there is none.

    The step either ends the placeholders that are too small, or pairs the ask. `find_node` gives a node that suits
    the ask and has room for it, and is called only if no placeholder's own node suits it.
    """
    app = ask.app
    task_group = placeholders.task_group(app, ask.spec.task_group or "")
    if task_group is None or not placeholders.gang_is_complete(app):
        return "GANG_INCOMPLETE"
    if not task_group.ready:
        return "NO_PLACEHOLDER_READY"
    if any(ask.size.short_in(size.packed) for size in task_group.sizes):
        for small in [ready for ready in task_group.ready if ask.size.short_in(ready.size.packed)]:
            message = (
                f"Task group '{ask.spec.task_group}' in application '{app.id}': an ask for {ask.size.resource} is "
                f"larger than the {small.size.resource} of placeholder {small.key}"
            )
            transitions.request_end(small, "TIMEOUT", "PLACEHOLDER_TOO_SMALL", message, too_small_for=ask.size)
        return None
    for placeholder in task_group.ready:
        own = placeholder.node
        if own and suits(own, ask) and ends_in_time(own, ask.limit, transitions.state.now):
            transitions.pair(ask, placeholder, own)
            return None
    node = find_node()
    if node is None:
        return "NO_NODE_FOR_SWAP"
    transitions.pair(ask, task_group.ready[0], node)
    return None
