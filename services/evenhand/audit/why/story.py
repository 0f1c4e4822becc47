"""`why`: the story of each life of an allocation key."""

from collections.abc import Iterator
from typing import Final

import sqlalchemy as sa

from evenhand.audit.answers import Life, Step, Story, Waiting
from evenhand.audit.queries import asks, preemptions
from evenhand.audit.queries.names import not_yet
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.stretches import Stretch, Wait
from evenhand.audit.queries.tree import Tree, lineage
from evenhand.audit.questions import Why
from evenhand.audit.why import endings, restraints
from evenhand.audit.why.obstacles import Scene
from evenhand.config import advice
from evenhand.history import rows, tables
from evenhand.model.workers import log_path
from evenhand.present.labels import REASONS
from evenhand.present.times import spoken_duration
from evenhand.present.words import by_whom, sentence

_ASKS: Final = tables.asks


def tell(scope: Scope, question: Why) -> Story:
    named = (scope.begun(_ASKS), _ASKS.c.allocation_key == question.key)
    lives = scope.load(rows.Ask, *named, order=[(_ASKS.c.allocation_id + 0).desc()], limit=question.limit)
    if not lives:
        return _of_application(scope, question)
    count = scope.connection.execute(sa.select(sa.func.count()).where(*named)).scalar_one()
    told = tuple(_life(scope, ask, question.limit) for ask in reversed(lives))
    return Story(*scope.header, question.key, told, count - len(lives))


def _of_application(scope: Scope, question: Why) -> Story:
    apps = tables.applications
    latest = sa.select(sa.func.max(apps.c.application_number + 0)).where(scope.begun(apps))
    number = scope.connection.scalar(latest.where(apps.c.application_id == question.key))
    if number is None:
        raise not_yet("ask", question.key)
    its = (scope.begun(_ASKS), _ASKS.c.application_id == question.key, _ASKS.c.application_number == number)
    urgency = sa.case({"WAITING": 0, "ENDED": 2}, value=asks.state(scope), else_=1)
    found = scope.load(rows.Ask, *its, order=[urgency, (_ASKS.c.allocation_id + 0).desc()], limit=question.limit)
    count = scope.connection.execute(sa.select(sa.func.count()).where(*its)).scalar_one()
    told = tuple(_life(scope, ask, question.limit) for ask in sorted(found, key=lambda ask: ask.allocation_id))
    return Story(*scope.header, question.key, told, count - len(found), of_application=True)


def _life(scope: Scope, ask: rows.Ask, limit: int) -> Life:
    wait, table = Wait(scope, ask), tables.preemptions
    stretches = wait.stretches()
    shown = stretches[-limit:]
    preempted = next(iter(preemptions.find(scope, table.c.allocation_id == ask.allocation_id).values()), None)
    log = _log(scope, ask)
    # Sorting keeps this order within an instant.
    steps = [
        *_arrival(wait),
        *_warnings(wait),
        *_reservations(wait, shown[0].since if len(shown) < len(stretches) else ask.from_ns),
        *_waiting(wait, shown),
        *_running(scope, wait, log),
        *endings.steps(scope, ask, preempted),
    ]
    return Life(
        ask=asks.find(scope, scope.own(_ASKS), _ASKS.c.allocation_id == ask.allocation_id)[0],
        steps=tuple(sorted(steps, key=lambda step: step.since_nano)),
        stretches_omitted=len(stretches) - len(shown),
        preempted=preempted,
        victims=tuple(preemptions.find(scope, table.c.preemptor_id == ask.allocation_id).values()),
        log=log,
    )


def _log(scope: Scope, ask: rows.Ask) -> str | None:
    """Where its node kept logs when it last ran the ask. A worker may restart with another directory."""
    if ask.node_id is None or ask.placeholder or scope.known(ask.allocated_ns) is None:
        return None
    nodes, ended = tables.nodes, scope.known(ask.to_ns)
    its = (scope.begun(nodes), nodes.c.node_id == ask.node_id, nodes.c.from_ns <= (ended or scope.until))
    newest = scope.load(rows.Node, *its, order=[nodes.c.from_ns.desc(), nodes.c.ordinal.desc()], limit=1)
    return log_path(newest[0].attributes, ask.allocation_key, ask.allocation_id) if newest else None


def _arrival(wait: Wait) -> Iterator[Step]:
    ask = wait.ask
    first = wait.sizes[0].resource if wait.sizes else ask.resource
    what = f"a placeholder of {first}" if ask.placeholder else first
    text = f"The application {ask.application_id} asked for {what} in {ask.queue}, as the user {ask.user_name}."
    text += f" The ask was sent by {ask.actor}." if ask.actor else ""
    yield Step(ask.from_ns, ask.from_ns, "ASKED", text)
    for size in wait.sizes[1:]:
        yield Step(size.from_ns, size.from_ns, "RESIZED", f"It was resized to {size.resource}{by_whom(size.actor)}.")


def _warnings(wait: Wait) -> Iterator[Step]:
    """What is probably a slip in the ask, or in the bounds that were meant for it, going by the nodes of the time."""
    ask, scope = wait.ask, wait.scope
    ended = scope.known(ask.to_ns)
    tree = Tree(scope if ended is None else scope.at(max(ask.from_ns, scope.freshness.first_nano)))
    size = next((each.resource for each in reversed(wait.sizes)), ask.resource)
    warnings = advice.about_size(size, tree.capacity)
    for path in filter(tree.queues.__contains__, lineage(ask.queue)):
        warnings += advice.about_queue(path, tree.queues[path].settings, tree.capacity)
    if warnings:
        yield Step(ask.from_ns, ask.from_ns, "WARNING", " ".join(map(sentence, warnings)))


def _reservations(wait: Wait, since: int) -> Iterator[Step]:
    for kept in wait.kept:
        if kept.kind == "RESERVATION" and since <= kept.from_ns != kept.to_ns:
            yield Step(
                kept.from_ns, kept.from_ns, "RESERVED", f"It reserved {kept.node_id}, to get the room freed there."
            )


def _waiting(wait: Wait, stretches: list[Stretch]) -> Iterator[Step]:
    if not stretches:
        return
    scope, apps = wait.scope, tables.applications
    (app,) = scope.load(rows.Application, scope.own(apps), apps.c.application_number == wait.ask.application_number)
    versions = scope.load(rows.Node, scope.between(stretches[0].since, scope.until).overlaps(tables.nodes))
    for stretch in stretches:
        obstacle, moment = stretch.obstacle, scope.until if stretch.until is None else stretch.since
        if scope.is_pruned(moment):  # What else was there is known only from where history now begins.
            moment = scope.freshness.first_nano
            if stretch.until is not None and stretch.until <= moment:
                yield _without_figures(stretch)
                continue
        scene = Scene(wait, app, versions, obstacle, moment)
        text = scene.explain()
        waiting = Waiting(
            measured_nano=moment,
            subject=obstacle.subject,
            never_fits=scene.hopeless is not None,
            nodes_ruled_out=dict(scene.ruled_out),
            holders=scene.holders,
            no_preemption=obstacle.no_preemption,
            no_preemption_text=restraints.explain(scene),
        )
        yield Step(stretch.since, stretch.until, obstacle.reason, text, waiting)


def _without_figures(stretch: Stretch) -> Step:
    obstacle = stretch.obstacle
    where = f" ({obstacle.subject})" if obstacle.subject else ""
    text = f"{REASONS[obstacle.reason]}{where}. What else ran at that time was pruned."
    waiting = Waiting(
        measured_nano=stretch.since,
        subject=obstacle.subject,
        never_fits=False,
        nodes_ruled_out={},
        holders=(),
        no_preemption=obstacle.no_preemption,
        no_preemption_text=None,
    )
    return Step(stretch.since, stretch.until, obstacle.reason, text, waiting)


def _running(scope: Scope, wait: Wait, log: str | None) -> Iterator[Step]:
    ask = wait.ask
    if (since := scope.known(ask.allocated_ns)) is None:
        return
    waited = f"after waiting {spoken_duration(since - ask.from_ns)}" if since > ask.from_ns else "at once"
    text = f"It was allocated on {ask.node_id} {waited}."
    if ask.adopted:
        text = f"It already ran on {ask.node_id}, and was adopted."
    if log:
        text += f" Its log there is {log}"
    yield Step(since, scope.known(ask.to_ns if ask.requested_ns is None else ask.requested_ns), "RUNNING", text)
