"""The forms of names. Use them with `fullmatch`."""

import re
from typing import Final

QUEUE_NAME: Final = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
USER_NAME: Final = re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*[$]?")
GROUP_NAME: Final = re.compile(r"[_a-zA-Z][a-zA-Z0-9:_.-]*")
NAME_OF: Final = {"user": USER_NAME, "group": GROUP_NAME}

QUEUE_NAME_ADVICE: Final = "use 1 to 64 of a-z A-Z 0-9 _ : # / @ -"
