"""The classes that need no victims, because they have their room and lack only the quota that a plan keeps."""

from typing import Final

from evenhand.engine.index.evenhand.hosts import Host, Hosts
from evenhand.engine.index.evenhand.jobs import JobClass
from evenhand.engine.index.evenhand.plans import Plans
from evenhand.engine.index.evenhand.waiting import Waiting

_FEW: Final = 4  # Of more hosts, only the roomiest become witnesses.


class Witnesses:
    """A *witness* of a class is a host on which it may soon have room. Only a change there concerns the class."""

    def __init__(self, hosts: Hosts, waiting: Waiting, plans: Plans) -> None:
        self._hosts, self._waiting, self._plans = hosts, waiting, plans
        self._classes: dict[Host, int] = {}
        self._conditions: dict[Host, object] = {}
        self._witnesses = self._seen = 0

    def find(self, among: int, near: JobClass, roomy: int, lasting: bool) -> int:
        """Those of some classes that fit the hosts which are `roomy` for one. If `lasting`, they become `outbid`."""
        hosts, found = self._hosts, 0
        self.review()
        if roomy.bit_count() > _FEW:
            roomy = sum({hosts.rooms().lane(shift).largest(roomy, 1) for shift, _ in near.total.parts})
        for host in hosts.slots.of(roomy):
            fitting = self._fitting(host, among & ~found)
            found |= fitting
            if fitting and lasting:
                self._classes[host] = self._classes.get(host, 0) | fitting
                self._conditions[host] = self._condition(host)
                self._witnesses |= host.bit
                self._waiting.outbid |= fitting
        return found

    def review(self) -> None:
        """Takes out of `outbid` the classes that have lost their witness."""
        hosts, waiting = self._hosts, self._waiting
        if waiting.outbid:
            doubtful = self._plans.kept | sum([host.bit for host in hosts.changes.since(self._seen)])
            for host in hosts.slots.of(doubtful & self._witnesses):
                if (condition := self._condition(host)) != self._conditions[host]:
                    self._conditions[host] = condition
                    self._keep_only(host, self._fitting(host, self._classes[host] & waiting.outbid))
        else:
            self._classes, self._conditions, self._witnesses = {}, {}, 0
        self._seen = hosts.changes.count

    def forget(self, host: Host) -> None:
        """It is about to go, or to be redefined."""
        if host in self._classes:
            self._keep_only(host, 0)

    def _keep_only(self, host: Host, classes: int) -> None:
        self._waiting.outbid &= ~self._classes[host] | classes
        self._classes[host] = classes
        if not classes:
            del self._classes[host], self._conditions[host]
            self._witnesses ^= host.bit

    def _condition(self, host: Host) -> object:
        """All that `_fitting` depends on, but for the classes themselves."""
        return host.soon, [(plan.job, plan.owed, spare) for plan, spare in self._plans.on_host.get(host, {}).items()]

    def _fitting(self, host: Host, among: int) -> int:
        catalogue, layout, room = self._waiting.catalogue, host.layout, host.layout.positive(host.soon)
        among &= catalogue.suited_by(host.bit) & ~catalogue.too_large(layout.usable(room))
        for plan, spare in self._plans.on_host.get(host, {}).items():
            room = layout.least(room, spare)
            if beyond := among & catalogue.too_large(layout.usable(room)):
                among ^= beyond ^ self._plans.surely_free(plan, beyond)
        return among
