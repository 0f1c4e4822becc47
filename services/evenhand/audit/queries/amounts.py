"""Sums of resources."""

from collections import Counter

from evenhand.model.quantities import SECOND, Resource


class Total(Counter[str]):
    """Stored amounts by type, and how many resources went into them."""

    count = 0

    def add(self, resource: Resource, times: int = 1) -> None:
        self.count += times
        for name, amount in resource.items_stored:
            self[name] += amount * times

    def resource(self) -> Resource:
        return Resource.of(self)


def hours(name: str, work: float) -> float:
    """Stored units times nanoseconds, as resource-hours in people's units."""
    return work / (3600 * SECOND * (1000 if name == "vcore" else 1))
