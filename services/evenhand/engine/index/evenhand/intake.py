"""Gathers waiting asks into jobs, and files each where it belongs: in a class, among the claims, or for a swap."""

from collections import Counter, OrderedDict
from typing import TypeAlias

from evenhand.engine.index.admission import AppCounts
from evenhand.engine.index.evenhand.plans import Plans
from evenhand.engine.index.evenhand.waiting import Waiting
from evenhand.engine.index.placeholders import Placeholders
from evenhand.engine.state.entities import App, Ask, Gang
from evenhand.engine.state.fold import State

TaskGroupKey: TypeAlias = tuple[App, str]
Claim: TypeAlias = tuple[Ask, ...]  # The asks of a job that has claimed its room.


class Intake:
    """Its owner calls `withdraw` before a waiting ask changes in any way, and `submit` when it may still wait after."""

    def __init__(self, state: State, waiting: Waiting, plans: Plans, counts: AppCounts) -> None:
        self.placeholders = Placeholders(state)
        self.unfiled = OrderedDict[Ask | Gang | App, None]()  # An application stands for its waiting placeholders.
        self.claim_of: dict[Ask, Claim] = {}
        self.claims_due = OrderedDict[Ask, None]()  # By their first asks, those that may be ready, or no longer sound.
        self.broken_claims: dict[Ask, None] = {}  # The asks that claim room without the rest of their jobs.
        self.waiting_placeholders: dict[App, dict[Ask, None]] = {}
        self.incomplete: dict[App, None] = {}  # Their waiting placeholders do not add up to their `placeholderAsk`.
        self.timers_due: dict[App, None] = {}  # Their `placeholderTimeout` may have to start or stop.
        self.task_groups: dict[App, dict[str, dict[Ask, None]]] = {}  # The real asks that wait in each.
        self.swaps_due = OrderedDict[TaskGroupKey, None]()
        self.swaps_stuck: dict[TaskGroupKey, None] = {}  # These wait for room on some node.
        self._state, self._waiting, self._plans, self._counts = state, waiting, plans, counts
        self.touched_groups: dict[TaskGroupKey, None] = {}
        self._kept: set[TaskGroupKey] = set()
        self._complete: set[App] = set()

    def submit(self, ask: Ask) -> None:
        if ask.spec.placeholder:
            self.withdraw_placeholders(ask.app)
            self.waiting_placeholders.setdefault(ask.app, {})[ask] = None
            return
        if (name := ask.spec.task_group) is not None:
            self.task_groups.setdefault(ask.app, {}).setdefault(name, {})[ask] = None
            self.touched_groups[ask.app, name] = None
        self.unfiled[ask.gang or ask] = None

    def withdraw(self, ask: Ask) -> None:
        self._unfile(ask)
        self.broken_claims.pop(ask, None)
        spec, app = ask.spec, ask.app
        if spec.placeholder:
            self.withdraw_placeholders(app)
            self.waiting_placeholders.get(app, {}).pop(ask, None)
        elif ask.gang:
            self.unfiled[ask.gang] = None
        elif spec.task_group is not None:
            self.task_groups.get(app, {}).get(spec.task_group, {}).pop(ask, None)
            self.touched_groups[app, spec.task_group] = None

    def refile(self, ask: Ask) -> None:
        self.withdraw(ask)
        self.submit(ask)

    def withdraw_placeholders(self, app: App) -> None:
        """They are filed again as one job."""
        if app not in self.unfiled:
            self.unfiled[app] = None
            for ask in self.waiting_placeholders.get(app, ()):
                self._unfile(ask)

    def placeholder_changed(self, placeholder: Ask) -> None:
        self.touched_groups[placeholder.app, placeholder.spec.task_group or ""] = None
        self.withdraw_placeholders(placeholder.app)

    def _unfile(self, ask: Ask) -> None:
        if job := self._waiting.job_of.get(ask):
            if self._plans.by_ask:
                self._plans.park(job)
            self._waiting.remove(job)
        elif claim := self.claim_of.get(ask):
            self.claims_due.pop(claim[0], None)
            for member in claim:
                del self.claim_of[member]

    def is_kept(self, ask: Ask) -> bool:
        """Whether a real ask is kept for a placeholder."""
        name = ask.spec.task_group
        return name is not None and self.placeholders.task_group(ask.app, name) is not None

    def settle(self, most: int) -> int:
        """Files about so many asks, and returns their number."""
        if self.touched_groups:
            self._settle_task_groups()
        count, unfiled, last = 0, self.unfiled, None
        while unfiled and count < most:
            subject = unfiled.popitem(False)[0]
            if not (isinstance(subject, Ask) and self._is_plain(subject)):
                count += self._file_subject(subject)
                continue
            count += 1
            if last and _is_alike(subject, last.first):  # Asks come in runs, and this spares the search for the class.
                last = self._waiting.add_to(last.job_class, (subject,))
            else:
                last = self._waiting.add([subject], self._counts.gates.get(subject.app))
            if self._plans.parked:
                self._plans.resume(last)
        return count

    def _is_plain(self, ask: Ask) -> bool:
        """Whether it is live, has yet to join a class, and needs nothing else."""
        if ask.node or ask.reserved or ask.waits_for or ask.spec.held or ask.spec.task_group is not None:
            return False
        return self._state.asks.get(ask.key) is ask and ask not in self._waiting.job_of

    def file_now(self, ask: Ask) -> None:
        """Files its job ahead of the others."""
        if self.touched_groups:
            self._settle_task_groups()
        if (subject := ask.app if ask.spec.placeholder else ask.gang or ask) in self.unfiled:
            del self.unfiled[subject]
            self._file_subject(subject)

    def _file_subject(self, subject: Ask | Gang | App) -> int:
        if isinstance(subject, Ask):
            if subject.node is None and self._state.is_live(subject) and subject not in self._waiting.job_of:
                self._file([subject], subject.partner is None and not self.is_kept(subject))
            return 1
        if isinstance(subject, App):
            self._file_placeholders(subject)
            return 1 + len(self.waiting_placeholders.get(subject, ()))
        if len(subject.members) == subject.spec.size and not subject.running:
            self._file(subject.by_rank(), True)
        elif not subject.running:
            self._file(list(subject.members.values()), False)
        return 1 + len(subject.members)

    def _file_placeholders(self, app: App) -> None:
        waiting = sorted(self.waiting_placeholders.get(app, ()), key=lambda ask: (-ask.spec.priority, ask.age))
        self.incomplete.pop(app, None)
        self.timers_due[app] = None
        if not waiting:
            self.waiting_placeholders.pop(app, None)
            return
        amounts = Counter(
            self._state.lanes.resource(app.placeholders_ready + sum(ask.size.packed for ask in waiting)).stored
        )
        if not app.gang_complete and any(
            amounts[name] < amount for name, amount in app.spec.placeholder_ask.items_stored
        ):
            self.incomplete[app] = None
        self._file(waiting, app not in self.incomplete and not any(ask.passed_over for ask in waiting))

    def _file(self, asks: list[Ask], ready: bool) -> None:
        ready = ready and not asks[0].passed_over
        claiming = [ask for ask in asks if ask.reserved]
        if claiming and ready and len(claiming) == len(asks):
            self.claim_of.update(dict.fromkeys(asks, tuple(asks)))
            self.claims_due[asks[0]] = None
        elif claiming:
            self.broken_claims.update(dict.fromkeys(claiming))
        elif ready:
            self._plans.resume(self._waiting.add(asks, self._counts.gates.get(asks[0].app)))

    def _settle_task_groups(self) -> None:
        touched, self.touched_groups = self.touched_groups, {}
        for app in dict.fromkeys(app for app, _ in touched):
            if not (app.asks and self.task_groups.get(app) and self.placeholders.gang_is_complete(app)):
                self._complete.discard(app)
            elif app not in self._complete:
                self._complete.add(app)
                touched.update(dict.fromkeys((app, name) for name in self.task_groups[app]))
        for key in touched:
            app, name = key
            asks = self.task_groups.get(app, {}).get(name)
            kept = bool(asks) and self.placeholders.task_group(app, name) is not None
            if kept != (key in self._kept):
                self._kept ^= {key}
                for ask in asks or ():
                    self._unfile(ask)
                    self.unfiled[ask] = None
            self.swaps_stuck.pop(key, None)
            if kept:
                self.swaps_due[key] = None
            elif asks is not None and not asks:
                del self.task_groups[app][name]
                if not self.task_groups[app]:
                    del self.task_groups[app]
                    self._complete.discard(app)


def _is_alike(ask: Ask, other: Ask) -> bool:
    """Whether two single asks are sure to be of one class. A label stands for all that they need."""
    return ask.group_id == other.group_id and ask.app is other.app and ask.spec.attempt == other.spec.attempt
