"""Which real asks a change among the placeholders, or among the nodes, may have let go on."""

from collections.abc import Iterable

from evenhand.engine.index.placeholders import Placeholders
from evenhand.engine.index.yunikorn.classes import AskClass
from evenhand.engine.index.yunikorn.parking import SWAP
from evenhand.engine.index.yunikorn.waiting import Waiting
from evenhand.engine.state.entities import App, Ask


class SwapWaits:
    """A change wakes its own task group. The others wake only when the gang becomes complete, or ceases to be."""

    def __init__(self, waiting: Waiting, placeholders: Placeholders) -> None:
        self.unsettled: dict[App, dict[str, None]] = {}  # The task groups whose placeholders have changed.
        self.nodes_changed = False
        self._waiting, self._placeholders = waiting, placeholders
        self._without_node: dict[AskClass, None] = {}
        self._seen_complete: dict[App, bool] = {}  # As the gang was when a swap was last tried for it.

    def note(self, placeholder: Ask) -> None:
        self.unsettled.setdefault(placeholder.app, {})[placeholder.spec.task_group or ""] = None

    def tried(self, app: App, ask_class: AskClass) -> None:
        """A swap has failed, for the reason in the class's `no_swap`."""
        self._seen_complete[app] = self._placeholders.gang_is_complete(app)
        if ask_class.no_swap == "NO_NODE_FOR_SWAP":
            self._without_node[ask_class] = None
            if len(self._without_node) > 2 * len(self._waiting.classes):
                self._without_node = {each: None for each in self._without_node if each.asks}
        if len(self._seen_complete) > 2 * len(self._waiting.by_task_group):
            self._seen_complete = {
                a: seen for a, seen in self._seen_complete.items() if a in self._waiting.by_task_group
            }

    def settle(self) -> None:
        if self.nodes_changed:
            _wake(self._without_node)
            self._without_node.clear()
            self.nodes_changed = False
        for app, names in self.unsettled.items():
            by_name = self._waiting.by_task_group.get(app, {})
            for name in names:
                self._settle_task_group(by_name.get(name, {}), self._placeholders.task_group(app, name) is not None)
            if app in self._seen_complete and self._seen_complete[app] != self._placeholders.gang_is_complete(app):
                del self._seen_complete[app]
                for classes in by_name.values():
                    _wake(classes)
        self.unsettled.clear()

    def _settle_task_group(self, classes: dict[AskClass, None], kept: bool) -> None:
        for ask_class in classes:
            if ask_class.kept != kept:
                ask_class.kept = kept
                self._waiting.unarranged.update(ask_class.asks)
        _wake(classes)


def _wake(classes: Iterable[AskClass]) -> None:
    for ask_class in classes:
        for candidate in ask_class.candidates.values():
            if candidate.stage == SWAP:
                candidate.wake()
