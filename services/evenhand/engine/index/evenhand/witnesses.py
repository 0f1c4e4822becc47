"""The classes that need no victims, because they have their room and lack only the quota that a plan keeps."""

from evenhand.engine.index.evenhand.hosts import Host, Hosts
from evenhand.engine.index.evenhand.jobs import JobClass
from evenhand.engine.index.evenhand.plans import Plans
from evenhand.engine.index.evenhand.waiting import Waiting


class Witnesses:
    """A *witness* of a class is a host that it fits, and that no plan keeps. Only a change there concerns the class."""

    def __init__(self, hosts: Hosts, waiting: Waiting, plans: Plans) -> None:
        self._hosts, self._waiting, self._plans = hosts, waiting, plans
        self._classes: dict[Host, int] = {}
        self._witnesses = self._seen = self._pools_version = 0

    def find(self, among: int, near: JobClass, lasting: bool) -> int:
        """Those of some classes that fit the roomiest hosts in the pool of one. If `lasting`, they become `outbid`."""
        hosts, catalogue, found = self._hosts, self._waiting.catalogue, 0
        idle = near.pool & ~(self._plans.kept | hosts.closing)
        self.review()
        for shift, _ in near.total.parts:
            for host in hosts.slots.of(hosts.rooms().lane(shift).largest(idle, 1)):
                fitting = among & ~found & catalogue.suited_by(host.bit) & ~catalogue.too_large(host.usable)
                found |= fitting
                if fitting and lasting:
                    self._classes[host] = self._classes.get(host, 0) | fitting
                    self._witnesses |= host.bit
                    self._waiting.outbid |= fitting
        return found

    def review(self) -> None:
        """Takes out of `outbid` the classes that have lost their witness, or that no plan defers any more."""
        hosts, waiting = self._hosts, self._waiting
        waiting.outbid &= waiting.deferred if self._pools_version == hosts.pools_version else 0
        if not waiting.outbid:
            self._classes.clear()
            self._witnesses = 0
        else:
            doubtful = self._plans.kept | sum([host.bit for host in hosts.changes.since(self._seen)])
            for host in hosts.slots.of(doubtful & self._witnesses):
                lost = -1 if host.bit & self._plans.kept else waiting.catalogue.too_large(host.usable)
                waiting.outbid &= ~(self._classes[host] & lost)
                self._classes[host] &= waiting.outbid
                self._witnesses ^= 0 if self._classes[host] else host.bit
        self._seen, self._pools_version = hosts.changes.count, hosts.pools_version
