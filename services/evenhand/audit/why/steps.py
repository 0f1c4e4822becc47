"""The steps of one life, up to its end. A life is one attempt of an ask, or of a whole gang."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Final

from evenhand.audit.answers import AskRow, Step, Waiting
from evenhand.audit.queries.stretches import Stretch, Wait
from evenhand.audit.queries.tree import Tree, lineage
from evenhand.audit.why import restraints
from evenhand.audit.why.obstacles import Scene
from evenhand.config import advice
from evenhand.history import rows, tables
from evenhand.model.quantities import nanos
from evenhand.present.labels import REASONS
from evenhand.present.times import spoken_duration
from evenhand.present.words import by_whom, counted, listed, sentence, some

_CURABLE: Final = (
    "NO_GUARANTEE",
    "OVER_GUARANTEE",
    "OWN_MAXIMUM",
    "NO_VICTIMS",
)  # Another rule of preemption might help.


def arrival(wait: Wait, row: AskRow) -> Step:
    ask, first = wait.ask, wait.sizes[0] if wait.sizes else wait.ask
    if ask.attempt > 1:
        text = f"It waits again, as attempt {ask.attempt:,} of at most {first.requeue + 1:,}, and keeps its age."
        return Step(ask.from_ns, ask.from_ns, "REQUEUED", text)
    what = f"a placeholder of {first.resource}" if ask.placeholder else str(first.resource)
    if row.members:
        what = f"a gang of {counted(row.members, 'member')}, with {row.resource} in all,"
    text = f"The application {ask.application_id} asked for {what} in {ask.queue}, as the user {ask.user_name}."
    if row.rank is not None:
        text += f" It has rank {row.rank} in the gang {row.gang_key}."
    if first.time_limit:
        text += f" Its time limit is {spoken_duration(nanos(first.time_limit))}."
    return Step(ask.from_ns, ask.from_ns, "ASKED", text + (f" The ask was sent by {ask.actor}." if ask.actor else ""))


def changes(wait: Wait) -> Iterator[Step]:
    for old, new in pairwise(wait.sizes):
        moment, by = new.from_ns, by_whom(new.actor)
        if new.resource != old.resource:
            yield Step(moment, moment, "RESIZED", f"It was resized to {new.resource}{by}.")
            continue
        done = {
            "held" if new.held else "let go": new.held != old.held,
            f"given the priority {new.priority}": new.priority != old.priority,
            f"given a time limit of {spoken_duration(nanos(new.time_limit or 0))}": new.time_limit != old.time_limit,
            "cancelled, so that it does not wait again": new.requeue != old.requeue,
        }
        yield Step(moment, moment, "UPDATED", f"It was {listed([what for what, so in done.items() if so])}{by}.")


def warnings(wait: Wait) -> Iterator[Step]:
    """What is probably a slip in the ask, or in the bounds that were meant for it, going by the nodes of the time."""
    ask, scope = wait.ask, wait.scope
    ended = scope.known(ask.to_ns)
    tree = Tree(scope if ended is None else scope.at(max(ask.from_ns, scope.freshness.first_nano)))
    size = next((each.resource for each in reversed(wait.sizes)), ask.resource)
    slips = advice.about_size(size, tree.capacity)
    for path in filter(tree.queues.__contains__, lineage(ask.queue)):
        slips += advice.about_queue(path, tree.queues[path].settings, tree.capacity)
    if slips:
        yield Step(ask.from_ns, ask.from_ns, "WARNING", " ".join(map(sentence, slips)))


def reservations(wait: Wait, since: int) -> Iterator[Step]:
    for kept in wait.kept:
        if kept.kind == "RESERVATION" and since <= kept.from_ns != kept.to_ns:
            yield Step(
                kept.from_ns, kept.from_ns, "RESERVED", f"It reserved {kept.node_id}, to get the room freed there."
            )


def plans(wait: Wait, since: int) -> Iterator[Step]:
    """One step for each plan that it was given, however often that was worked out anew."""
    for plan in {plan.since_ns: plan for plan in reversed(wait.plans) if plan.from_ns >= since}.values():
        when = "once work without a time limit has ended"
        if plan.starts_ns is not None:
            when = f"in {spoken_duration(max(plan.starts_ns - plan.from_ns, 0))}"
        kept = some(list(plan.nodes)) or "quota"
        yield Step(plan.from_ns, plan.from_ns, "PLANNED", f"It got a plan, which keeps {kept} for a start {when}.")


def waiting(wait: Wait, stretches: list[Stretch], settings_to_preempt: Callable[[], tuple[str, ...]]) -> Iterator[Step]:
    """`settings_to_preempt` is asked only about a stretch that goes on."""
    if not stretches:
        return
    scope = wait.scope
    versions = scope.load(rows.Node, scope.between(stretches[0].since, scope.until).overlaps(tables.nodes))
    for stretch in stretches:
        obstacle, moment = stretch.obstacle, scope.until if stretch.until is None else stretch.since
        if scope.is_pruned(moment):  # What else was there is known only from where history now begins.
            moment = scope.freshness.first_nano
            if stretch.until is not None and stretch.until <= moment:
                yield _without_figures(stretch)
                continue
        scene = Scene(wait, versions, obstacle, moment)
        text = scene.explain()
        restraint = restraints.explain(scene)
        settings = settings_to_preempt() if stretch.until is None and obstacle.no_preemption in _CURABLE else ()
        if settings:
            restraint = f"{restraint} It would preempt with {' or with '.join(settings)}."
        figures = Waiting(
            measured_nano=moment,
            subject=obstacle.subject,
            never_fits=scene.hopeless is not None,
            nodes_ruled_out=dict(scene.census.ruled_out),
            holders=scene.holders,
            no_preemption=obstacle.no_preemption,
            no_preemption_text=restraint,
            plans=tuple(scene.census.plans),
            awaited=obstacle.awaited,
            could_preempt_with=settings,
        )
        yield Step(stretch.since, stretch.until, obstacle.reason, text, figures)


def _without_figures(stretch: Stretch) -> Step:
    obstacle = stretch.obstacle
    where = f" ({obstacle.subject})" if obstacle.subject else ""
    text = f"{REASONS[obstacle.reason]}{where}. What else ran at that time was pruned."
    figures = Waiting(
        measured_nano=stretch.since,
        subject=obstacle.subject,
        never_fits=False,
        nodes_ruled_out={},
        holders=(),
        no_preemption=obstacle.no_preemption,
        no_preemption_text=None,
    )
    return Step(stretch.since, stretch.until, obstacle.reason, text, figures)


def running(wait: Wait, row: AskRow, log: str | None) -> Iterator[Step]:
    if (since := row.allocated_nano) is None:
        return
    waited = f"after waiting {spoken_duration(since - row.asked_nano)}" if since > row.asked_nano else "at once"
    where = some(list(dict.fromkeys(row.node_ids))) or row.node_id
    devices = [f"{name} {', '.join(f'#{at}' for at in indices)}" for name, indices in row.devices.items()]
    text = f"It was allocated on {where}{f' ({listed(devices)})' if devices else ''} {waited}."
    if wait.ask.adopted:
        text = f"It already ran on {where}, and was adopted."
    if log:
        text += f" The log of its first member is {log}" if row.members else f" Its log there is {log}"
    members = wait.members if row.members else [wait.ask]
    stops = [member.to_ns if member.requested_ns is None else member.requested_ns for member in members]
    until = None if None in stops else max(stop or 0 for stop in stops)
    yield Step(since, until if until is not None and row.state != "RUNNING" else None, "RUNNING", text)
