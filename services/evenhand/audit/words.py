"""Parts of sentences."""

from collections.abc import Iterable

from evenhand.model.quantities import Resource, spoken_amount


def spoken(amounts: Resource, names: Iterable[str]) -> str:
    """The named types, zeros too: `2 cores and 4 GiB`."""
    return listed([spoken_amount(name, amounts.stored.get(name, 0)) for name in names])


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def by_whom(actor: str | None) -> str:
    return f" by {actor}" if actor else ""


def some(parts: list[str]) -> str:
    """At most three, and how many more."""
    return listed(parts if len(parts) <= 3 else [*parts[:3], f"{len(parts) - 3:,} more"])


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
    return f"{hours / size:,.2f} {unit}"
