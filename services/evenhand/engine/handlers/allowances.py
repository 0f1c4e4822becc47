"""What the holder of a producer's or node's token may take of the limits that a partition shares.

One rule covers them all: nobody may hold more of a limit than is then left for the others. So a lone user can have
half, and whoever comes later still finds room. Operators and commands without a sender meet only the limits themselves.
"""

from collections import Counter
from collections.abc import Iterable

from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE
from evenhand.model import commands, limits
from evenhand.model.commands import Command, Sender
from evenhand.model.errors import Refused
from evenhand.model.quantities import NOTHING, Resource


def check_allowance(state: State, command: Command, sender: Sender) -> None:
    if isinstance(command, commands.Ask):
        live = state.asks.get(command.allocation_key)
        if live is None:
            _check_asks(state, sender.user, [command.resource])
        elif live.size.resource != command.resource.positive():
            _check_asks(state, sender.user, [command.resource], instead_of=live.size.resource)
    elif isinstance(command, commands.AskGang):
        _check_asks(state, sender.user, [member.resource for member in command.members])
    elif isinstance(command, commands.SubmitApplication):
        own = state.holdings.of(sender.user).apps
        _check_share(sender.user, own + 1, len(state.apps) + 1, limits.APPLICATIONS_MAX, "applications")
    elif isinstance(command, commands.RegisterNode):
        _check_node(state, command.node_id, [command.capacity])
    elif isinstance(command, commands.UpdateNode):
        _check_node(state, command.node_id, [command.capacity, command.occupied])


def check_new_queues(state: State, sender: Sender | None, count: int) -> None:
    """Only placement knows how many dynamic queues an application needs."""
    if count and sender and sender.role != "operator":
        own = state.holdings.queues_made[sender.user]
        _check_share(sender.user, own + count, len(state.queues) + count, limits.QUEUES_MAX, "queues")


def _check_share(user: str, own: int, total: int, most: int, what: str) -> None:
    """`own` and `total` include what the command would add."""
    if own > most - total:
        raise Refused(
            f"{user!r} would hold {own:,} of the partition's {most:,} {what}, and leave {max(most - total, 0):,}; "
            "a token may not hold more of a limit than it leaves for others",
            "limit",
        )


def _check_asks(state: State, user: str, resources: list[Resource], instead_of: Resource | None = None) -> None:
    holding, root, added = state.holdings.of(user), state.queues["root"], _sum(resources)
    if instead_of is None:
        count = len(resources)
        _check_share(user, holding.asks + count, state.waiting_count + count, limits.WAITING_ASKS_MAX, "waiting asks")
    for name, amount in added.items():
        growth = amount - (instead_of or NOTHING).stored.get(name, 0)
        if growth > 0:
            own, total = _amount(state, holding.asked, name), _amount(state, root.used + root.pending, name)
            _check_share(user, own + growth, total + growth, limits.AMOUNT_MAX, f"units of {name} in live asks")
    if not all(_amount(state, state.capacity, name) for name in added):
        _check_types(state, user, set(added), state.lanes.resource(holding.asked), state.capacity)


def _check_node(state: State, node_id: str, resources: list[Resource | None]) -> None:
    node = state.nodes.get(node_id)
    held = (*node.capacity.resource, *node.occupied.resource) if node else ()
    elsewhere = state.capacity - (node.capacity.packed if node else 0)
    _check_types(state, node_id, set(_sum(filter(None, resources))), held, elsewhere)


def _check_types(state: State, user: str, named: set[str], held: Iterable[str], offered: int) -> None:
    """A type that a node offers, in the packed `offered`, counts as nobody's. A type in use is always allowed."""
    own = sum(not _amount(state, offered, name) for name in named.union(held))
    # Lanes outlast their use, but counting them is cheap, and mostly shows that there is room.
    if own + len(named | state.lanes.shifts.keys()) > limits.TOKEN_RESOURCE_TYPES_MAX:
        in_use = state.types_in_use()
        if not named <= in_use:
            _check_share(user, own, len(named | in_use), limits.TOKEN_RESOURCE_TYPES_MAX, "resource types for tokens")


def _sum(resources: Iterable[Resource]) -> Counter[str]:
    """Without zeros. Refuses an amount that is too large for a token."""
    total = Counter[str]()
    for resource in resources:
        for name, amount in resource.items_stored:
            if amount > limits.TOKEN_AMOUNT_MAX:
                most = limits.TOKEN_AMOUNT_MAX
                raise Refused(f"only an operator may name more than {most:,} units of {name}", "limit")
            if amount:
                total[name] += amount
    return total


def _amount(state: State, packed: int, name: str) -> int:
    shift = state.lanes.shifts.get(name)
    return 0 if shift is None else packed >> shift & LANE
