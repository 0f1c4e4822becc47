"""Amounts of resources in sentences and in tables."""

from collections.abc import Iterable

from evenhand.model.quantities import Resource, spoken_amount
from evenhand.present.words import listed


def spoken(amounts: Resource, names: Iterable[str]) -> str:
    """The named types, zeros too: `2 cores and 4 GiB`."""
    return listed([spoken_amount(name, amounts.stored.get(name, 0)) for name in names])


def amount(resource: Resource, name: str) -> str:
    """From a hundred cores on, their thousandths are only noise."""
    stored = resource.stored.get(name, 0)
    return spoken_amount(name, round(stored, -3) if name == "vcore" and stored >= 100_000 else stored)


def brief(resource: Resource, name: str) -> str:
    """An amount whose type is said nearby: `8`, `1.5`, `4 GiB`."""
    return amount(resource, name).removesuffix(f" {name}").removesuffix(" cores").removesuffix(" core")


def unit_of(name: str, stored: int) -> tuple[str, int]:
    """The unit in which people would say this amount, and how many stored units it has."""
    if name == "vcore":
        return "cores", 1000
    if name not in ("memory", "ephemeral-storage"):
        return "", 1
    size = 1024 ** (max(stored.bit_length() - 1, 0) // 10)
    return spoken_amount("memory", size).partition(" ")[2], size


def spoken_shown(name: str, amount: float) -> str:
    """An amount in people's units, which may be a sum too large for a `Resource`."""
    return spoken_amount(name, round(amount * 1000) if name == "vcore" else int(amount))


def hour_unit(name: str) -> tuple[str, int]:
    """What people call an hour of the type, and how many resource-hours that is."""
    if name in ("memory", "ephemeral-storage"):
        return "GiB-hours" if name == "memory" else f"{name} GiB-hours", 2**30
    return "core-hours" if name == "vcore" else f"{name}-hours", 1


def spoken_hours(name: str, hours: float) -> str:
    unit, size = hour_unit(name)
    return f"<0.01 {unit}" if 0 < hours / size < 0.005 else f"{hours / size:,.2f} {unit}"
