"""Parts of sentences."""


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def by_whom(actor: str | None) -> str:
    return f" by {actor}" if actor else ""


def some(parts: list[str]) -> str:
    """At most three, and how many more."""
    return listed(parts if len(parts) <= 3 else [*parts[:3], f"{len(parts) - 3:,} more"])


def sentence(text: str) -> str:
    """An error's text, which is written to follow `error:`."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")
