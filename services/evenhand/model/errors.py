"""Errors whose text is meant for the user."""


class EvenhandError(Exception):
    """A failure that one line of text explains. The command line prints it without a traceback."""


class Refused(EvenhandError):
    """A command or file is not accepted, and nothing has changed. `code` is stable; the text is for people.

    Codes: `unreadable`, `invalid`, `wrong_topic`, `unknown`, `conflict`, `forbidden`, `placement`, `limit`,
    `unsupported`, `busy`, `internal`.
    """

    def __init__(self, reason: str, code: str = "invalid") -> None:
        super().__init__(reason)
        self.code = code
