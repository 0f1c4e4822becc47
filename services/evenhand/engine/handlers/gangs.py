"""AskGang."""

from collections import Counter

from msgspec.structs import replace

from evenhand.engine.handlers import endings, slips, terms
from evenhand.engine.handlers.asks import charge_to_group, check_key_is_free, check_takes_asks, creation_time
from evenhand.engine.handlers.checks import admit_types, check_count, check_sum, known_app
from evenhand.engine.handlers.tags import with_fixed_tags
from evenhand.engine.state.entities import Queue
from evenhand.engine.state.packing import Size
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.record import Selector


def ask_gang(transitions: Transitions, command: commands.AskGang, actor: str | None) -> int:
    state = transitions.state
    if not state.settings.own_rules:
        raise Refused("AskGang needs the property scheduling.rules: evenhand on root", "unsupported")
    app = known_app(state, command.application_id)
    check_takes_asks(app)
    _check_keys(transitions, command)
    command = _with_fixed_tags(transitions, command, app.queue)
    _check_length(command)
    check_count(state.waiting_count + len(command.members), limits.WAITING_ASKS_MAX, "waiting asks")
    sizes = _sizes(transitions, command)
    selectors = [_both(command.node_selector, member.node_selector) for member in command.members]
    tags = [command.tags | member.tags if member.tags else command.tags for member in command.members]
    created = min(creation_time(own, state.now) for own in tags)
    limit = terms.checked_limit(command.time_limit, app.queue)
    waits_for, failed = terms.dependencies(state, app, command.after)

    if app.state == "NEW":
        charge_to_group(transitions, app)
    needs = Counter((size.packed, tuple(selector.items())) for size, selector in zip(sizes, selectors, strict=True))
    shape = tuple(needs.items()), command.same_attribute, command.one_per_node, command.tolerations
    kind = shape, app.queue, app.spec.user, app.group, command.allow_preempt_other
    label, job_id = transitions.gang_labels.label(kind, command.members[0].allocation_key), state.last_number + 1
    transitions.record(
        facts.GangAdded(
            command.gang_key, app.id, job_id, len(sizes), command.same_attribute, command.one_per_node, actor
        )
    )
    for rank, member in enumerate(command.members):
        added = facts.AskAdded(
            application_id=app.id,
            allocation_key=member.allocation_key,
            resource=sizes[rank].resource,
            priority=command.priority,
            allow_preempt_self=command.allow_preempt_self,
            allow_preempt_other=command.allow_preempt_other,
            node_selector=selectors[rank],
            tags=tags[rank],
            time_limit=limit,
            requeue=command.requeue,
            held=command.held,
            after=command.after,
            tolerations=command.tolerations,
            allocation_id=job_id + rank,
            group_id=label,
            created=created,
            actor=actor,
            gang_key=command.gang_key,
            rank=rank,
            job_id=job_id if rank else None,
            waits_for=waits_for,
        )
        transitions.add_ask(added)
    if failed is not None:
        endings.end(transitions, state.gangs[command.gang_key].by_rank(), endings.failed_dependency(failed))
    for size in dict.fromkeys(sizes):
        slips.warn_of_ask(transitions, size)
    return job_id


def _check_keys(transitions: Transitions, command: commands.AskGang) -> None:
    keys = Counter([command.gang_key, *(member.allocation_key for member in command.members)])
    for key, count in keys.items():
        if count > 1:
            raise Refused(f"the key {key!r} is used twice in the gang; the gang and each member need their own")
        check_key_is_free(transitions.state, key)


def _with_fixed_tags(transitions: Transitions, command: commands.AskGang, leaf: Queue) -> commands.AskGang:
    if not (fixed := leaf.policy.fixed_tags):
        return command
    shared, members = with_fixed_tags(transitions, command.tags, fixed, leaf.path), []
    for member in command.members:
        merged = with_fixed_tags(transitions, shared | member.tags, fixed, leaf.path) if member.tags else shared
        members.append(replace(member, tags={name: merged[name] for name in member.tags}))
    return replace(command, tags=shared, members=tuple(members))


def _check_length(command: commands.AskGang) -> None:
    """Each member repeats these in the journal, and its tags in its messages."""
    selector = [text for name, values in command.node_selector.items() for text in (name, *values)]
    shared = (*command.tags, *command.tags.values(), *selector, *command.after, *command.after, *command.tolerations)
    if sum(len(text) + 1 for text in shared) * len(command.members) > limits.GANG_LENGTH_MAX:
        raise Refused(
            f"the gang's tags, selector, after and tolerations, repeated for each of its {len(command.members):,} "
            f"members, are longer than {limits.GANG_LENGTH_MAX:,} characters, the limit",
            "limit",
        )


def _sizes(transitions: Transitions, command: commands.AskGang) -> list[Size]:
    state, root = transitions.state, transitions.state.queues["root"]
    resources = [member.resource.positive() for member in command.members]
    admit_types(transitions, resources)
    sizes, total = [state.lanes.size(resource) for resource in resources], root.used + root.pending
    for member, size in zip(command.members, sizes, strict=True):
        if not size.types:
            raise Refused(f"the member {member.allocation_key!r} is for nothing: no amount in resource is above zero")
        total += size.packed
        check_sum(transitions, total, "all live asks")
    return sizes


def _both(shared: Selector, own: Selector) -> Selector:
    """A member's node must match the gang's selector and its own."""
    if not own:
        return shared
    accepted = {name: set(shared.get(name, values)) for name, values in own.items()}
    return shared | {name: tuple(value for value in values if value in accepted[name]) for name, values in own.items()}
