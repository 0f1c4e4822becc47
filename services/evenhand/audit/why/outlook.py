"""What lies ahead for waiting jobs: their place in line, expected start, and what would let them preempt."""

from collections.abc import Sequence
from functools import cached_property
from typing import Final, NamedTuple

from evenhand.audit.answers import Outlook, Plan, Unknown
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.tree import Tree
from evenhand.audit.why.forecast import OPTIONS, OWN_RULES, Forecast, Start, preemptors_with
from evenhand.audit.why.reenactment import Reenactment
from evenhand.engine import State
from evenhand.engine.rules import lines
from evenhand.engine.rules.fit import suits
from evenhand.engine.state.entities import Ask
from evenhand.history import rows, tables
from evenhand.present.times import spoken_duration
from evenhand.present.words import some

# A forecast copies all asks that are live, and so does each rule that is tried.
ASKS_MAX: Final = 20_000
ASKS_MAX_TO_TRY_RULES: Final = 5_000
_AHEAD_SHOWN: Final = 5


class _Doubt(NamedTuple):
    code: Unknown
    cause: str


def job_key(ask: Ask) -> str:
    return ask.gang.key if ask.gang else ask.key


class Prospects:
    """For some waiting asks of one leaf, at the scope's moment. One forecast serves them all."""

    def __init__(self, scope: Scope, leaf: str, keys: Sequence[str]) -> None:
        self._scope, self._leaf, self._keys = scope, leaf, keys
        self._tree = Tree(scope)
        self._preemptors: dict[str, set[str]] = {}

    @cached_property
    def _count(self) -> int:
        return self._tree.usage["root"].allocations + self._tree.usage["root"].waiting_asks

    @cached_property
    def _state(self) -> State:
        nodes = self._scope.load(rows.Node, self._scope.held(tables.nodes), order=[tables.nodes.c.ordinal + 0])
        return Reenactment(self._scope, self._tree.queues.values(), nodes).complete

    def _job(self, key: str) -> list[Ask]:
        state, ask = self._state, self._state.asks[key]
        job = lines.job_of(state, ask)
        if job is ask:
            return [ask]
        return [other for other in ask.app.asks.values() if other.node is None and lines.job_of(state, other) is job]

    def settings_to_preempt(self, key: str) -> tuple[str, ...]:
        """Each of these is off, and would have the job take victims once its delay is over."""
        if self._count > ASKS_MAX_TO_TRY_RULES:
            return ()
        state, keys = self._state, {ask.key for ask in self._job(key)}
        policy = state.queues[self._leaf].policy
        on = {"FAIR_SHARE": policy.fair_share, "WITHIN_QUEUE": policy.within_queue, "RELOCATION": policy.relocate}
        off = (
            [setting for setting, rule in OPTIONS.items() if not on[rule]] if state.settings.own_rules else [OWN_RULES]
        )
        time = max(state.now, *(state.asks[each].spec.created + policy.delay for each in self._keys))
        asking = {ask.key for each in self._keys for ask in self._job(each)}
        for setting in off:
            if setting not in self._preemptors:
                self._preemptors[setting] = preemptors_with(setting, state, self._leaf, asking, time)
        return tuple(setting for setting in off if keys & self._preemptors[setting])

    def outlook(self, key: str, plan: Plan | None) -> Outlook:
        if self._count > ASKS_MAX:
            doubt = _Doubt("TOO_FAR", f"more than {ASKS_MAX:,} asks are live, too many to work through")
            return self._by_plan_alone(plan, doubt, None, 0, (), "")
        state, job = self._state, self._job(key)
        own = lines.job_of(state, job[0])
        place = next((at for at, first in enumerate(self._line, 1) if lines.job_of(state, first) is own), None)
        ahead = [job_key(first) for first in self._line[: (place or 1) - 1]]
        standing = place, len(self._line), tuple(ahead[:_AHEAD_SHOWN])
        lead = f"It is number {place:,} of {len(self._line):,} in the line of {self._leaf}" if place else ""
        lead += f", behind {some(ahead)}. " if ahead else ". " * bool(place)
        starts, doubts = self._fates
        if key not in starts:
            return self._by_plan_alone(plan, doubts[key], *standing, lead)
        begun = [starts[ask.key] for ask in job if ask.key in starts]
        node_ids = tuple(dict.fromkeys(start.node_id for start in begun))
        how = f"on {some(list(node_ids))}{', by preempting' * any(start.preempts for start in begun)}"
        if (time := starts[key].time) > state.now:
            left = spoken_duration(time - state.now)
            text = f"If all work runs to its time limit and no more arrives, it starts in {left}, {how}."
        else:
            text = f"It should start {how}, as soon as the work that is asked to end has stopped."
        return Outlook(*standing, time, node_ids, None, lead + text)

    def _by_plan_alone(
        self, plan: Plan | None, doubt: _Doubt, place: int | None, in_line: int, ahead: tuple[str, ...], lead: str
    ) -> Outlook:
        if doubt.code == "TOO_FAR" and plan and plan.starts_nano is not None:
            text = f"By its plan it starts in {spoken_duration(max(plan.starts_nano - self._scope.until, 0))}."
            return Outlook(place, in_line, ahead, plan.starts_nano, plan.node_ids, None, lead + text)
        return Outlook(place, in_line, ahead, None, (), doubt.code, f"{lead}Its start cannot be known: {doubt.cause}.")

    @cached_property
    def _line(self) -> list[Ask]:
        return lines.line(self._state, self._state.queues[self._leaf])

    @cached_property
    def _fates(self) -> tuple[dict[str, Start], dict[str, _Doubt]]:
        """The starts that follow from the time limits, and for each other key why none does."""
        state = self._state
        doubts = {key: doubt for key in self._keys if (doubt := _hold_on(state, state.asks[key]))}
        forecast = Forecast(state, [ask.key for key in self._keys if key not in doubts for ask in self._job(key)])
        forecast.run()
        starts = dict(forecast.starts)
        left = {key: _at_rest(forecast, key) for key in self._keys if key not in doubts and key not in starts}
        if not forecast.too_far:
            forecast.end_limitless_work()
            forecast.run()
        for key, doubt in left.items():
            if not forecast.too_far and key not in forecast.starts and doubt.code == "NO_TIME_LIMIT":
                doubt = _Doubt("NEEDS_CHANGE", "it would not start even if all other work ended")
            doubts[key] = doubt
        return starts, doubts


def _hold_on(state: State, ask: Ask) -> _Doubt | None:
    """Looks at the job and at all that it runs after, however indirectly."""
    unseen, seen = [ask], {ask}
    while unseen:
        other = unseen.pop()
        if other.spec.held and other.node is None:
            return _Doubt("HELD", "it is held" if other is ask else f"it runs after {job_key(other)}, which is held")
        for key in other.waits_for:
            before = state.asks.get(key) or next(iter(state.gangs[key].members.values()))
            if before not in seen:
                seen.add(before)
                unseen.append(before)
    return None


def _at_rest(forecast: Forecast, key: str) -> _Doubt:
    """Why an ask has not started where the forecast stopped."""
    state = forecast.state
    if forecast.too_far:
        return _Doubt("TOO_FAR", "too much comes before it to work through")
    if (ask := state.asks.get(key)) is None:
        return _Doubt(
            "NEEDS_CHANGE", "it would end before it starts, with its gang's timeout or a job that it runs after"
        )
    running = [other for other in state.asks.values() if other.node]
    awaited = [other for other in running if not {other.key, job_key(other)}.isdisjoint(ask.waits_for)]
    near = [other for other in running if other.node and suits(other.node, ask)]
    keys = list(dict.fromkeys(map(job_key, awaited or near or running)))
    overdue = ", or is past its deadline to stop" * any(other.overdue for other in awaited or near or running)
    return _Doubt("NO_TIME_LIMIT", f"it waits for work that has no time limit{overdue} ({some(keys)})")
