"""Which classes that have failed to find room are worth another try."""

from functools import reduce
from operator import or_
from typing import Final

from evenhand.engine.index.evenhand.hosts import Host, Hosts
from evenhand.engine.index.evenhand.plans import Plan, Plans
from evenhand.engine.index.evenhand.waiting import Waiting

_HOSTS_A_FAILURE: Final = 8  # Narrowing looks at every opening, and must not cost more than the tries that it saves.
_MANY: Final = 16  # More hosts than this are sifted before each is looked at.


class Openings:
    """An *opening* is a host that has gained room. It wakes, in bulk, the classes of which a member fits there.

    The first of them to start may take that room again. So after a failure the woken ones are narrowed to those that
    still fit an opening, instead of being tried one by one.
    """

    def __init__(self, hosts: Hosts, waiting: Waiting, plans: Plans) -> None:
        self._hosts, self._waiting, self._plans = hosts, waiting, plans
        self._open = 0
        self._failures = 0

    def widen(self, grown: int, among: int = -1) -> None:
        """The hosts have more room for some classes."""
        waiting = self._waiting
        if failed := waiting.no_room & among:
            if grown.bit_count() > _MANY:
                grown = self._worth_a_look(grown, failed)
            self._open |= grown
            if asleep := failed & ~waiting.may_fit:
                waiting.may_fit |= self._fitting(grown, asleep)[0]

    def _worth_a_look(self, hosts: int, classes: int) -> int:
        """Leaves out, in bulk, hosts that suit none of the classes, or that have too little for the smallest."""
        if classes.bit_count() < hosts.bit_count():
            hosts &= reduce(or_, [own.pool for own in self._waiting.slots.of(classes)])
        if hosts.bit_count() <= _MANY:
            return hosts
        return self._hosts.rooms().at_least(self._waiting.catalogue.least_need(classes), hosts)

    def forget(self, host: Host) -> None:
        self._open &= ~host.bit

    def failed(self, bit: int) -> None:
        waiting = self._waiting
        waiting.may_fit &= ~bit
        waiting.no_room |= bit
        woken = waiting.may_fit & waiting.no_room
        self._failures += 1
        if not woken:
            self._open = self._failures = 0
        elif self._failures * _HOSTS_A_FAILURE >= self._open.bit_count():
            fitting, self._open = self._fitting(self._open, woken)
            waiting.may_fit ^= woken ^ fitting
            self._failures = 0

    def _fitting(self, hosts: int, among: int) -> tuple[int, int]:
        """Those of some classes that may fit on one of the hosts, and the hosts on which any may."""
        plans, catalogue = self._plans, self._waiting.catalogue
        alike: dict[tuple[int, tuple[tuple[Plan, int], ...]], int] = {}
        for host in self._hosts.slots.of(hosts):
            if host.usable:
                key = host.usable, self._spared(host) if host.bit & plans.kept else ()
                alike[key] = alike.get(key, 0) | host.bit
        fitting = useful = 0
        for (usable, spared), members in alike.items():
            found = among & catalogue.suited_by(members)
            if found := found and found & ~catalogue.too_large(usable):
                for plan, spare in spared:
                    if spare != usable and (beyond := found & catalogue.too_large(spare)):
                        found ^= plans.surely_bound(plan, beyond)
                    if not found:
                        break
                fitting, useful = fitting | found, useful | (members if found else 0)
        if gangs := fitting & self._waiting.gangs:
            fitting ^= self._too_wide(gangs)
        return fitting, useful

    def _spared(self, host: Host) -> tuple[tuple[Plan, int], ...]:
        layout, stale = host.layout, self._plans.stale
        spares = self._plans.on_host[host].items()
        return tuple(
            [(plan, layout.usable(layout.least(host.room, spare))) for plan, spare in spares if plan not in stale]
        )

    def _too_wide(self, gangs: int) -> int:
        """Those that need more than all hosts together have, or can spare."""
        plans, beyond, room = self._plans, self._waiting.catalogue.beyond, self._hosts.total_room
        found = beyond(room, -1, gangs)
        bound_by_all, left_by_all, counted = gangs, room, 0
        for plan in plans.by_ask.values():
            if plan.hosts and plan not in plans.stale and (bound := plans.surely_bound(plan, gangs & ~found)):
                withheld = plans.withheld(plan)
                found |= beyond(room - withheld, -1, bound) if withheld else 0
                if withheld and not plan.hosts & counted:
                    bound_by_all, left_by_all = bound_by_all & bound, left_by_all - withheld
                    counted |= plan.hosts
        return found | beyond(left_by_all, -1, bound_by_all) if counted else found
