"""How the engine reports a bug of its own."""


class BrokenInvariant(Exception):
    """The engine has a bug. Bad input never causes this: it is refused."""


def check_same(owner: object, field: str, kept: object, counted: object) -> None:
    """Compares a value that is kept up to date with a recount of it."""
    if kept != counted:
        raise BrokenInvariant(f"{owner} records {field} as {kept!r}, but a recount gives {counted!r}")
