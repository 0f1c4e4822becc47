"""The auditor that asks a gateway."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from evenhand.audit import questions as q
from evenhand.audit.auditor import Auditor
from evenhand.audit.times import format_time
from evenhand.bus.discovery import Gateway

if TYPE_CHECKING:
    import httpx

    from evenhand.audit.replay.whatif import Comparison
    from evenhand.client.http import Remote

_ANSWER_SECONDS: Final = 300  # Usage over a year of history takes a while.
_REPLAY_SECONDS: Final = 3600


class RemoteAudit(Auditor):
    """`Audit` for those who have a gateway's URL, and its token if it needs one. Safe to share between threads."""

    def __init__(self, url: str, partition: str = "default", *, token: str | None = None) -> None:
        self._remote, self._client = _connect(Gateway(url, token), partition, _ANSWER_SECONDS)

    def answer(self, question: q.Question[q.Result]) -> q.Result:
        kind = type(question)
        parameters = q.to_parameters(question)
        q.from_parameters(kind, parameters)  # What is refused here could not even be put in a URL.
        with self._remote.reaching():
            return self._remote.decode(self._client.get(q.ROUTES[kind], params=parameters), q.answer_type(kind))

    def close(self) -> None:
        self._client.close()


def whatif(gateway: Gateway, partition: str, text: str | None, since: int | None, until: int | None) -> "Comparison":
    from evenhand.audit.replay.whatif import Comparison

    remote, client = _connect(gateway, partition, _REPLAY_SECONDS)
    with client, remote.reaching():
        return remote.decode(client.post("whatif", params=_window(since, until), content=text), Comparison)


def export(
    gateway: Gateway, partition: str, since: int | None, until: int | None, configurations: bool
) -> Iterator[bytes]:
    remote, client = _connect(gateway, partition, _REPLAY_SECONDS)
    parameters = _window(since, until) | {"configurations": str(configurations).lower()}
    with client, remote.reaching(), client.stream("GET", "export", params=parameters) as response:
        if response.status_code != 200:
            response.read()
            remote.check(response)
        yield from response.iter_bytes()


def _window(since: int | None, until: int | None) -> dict[str, str]:
    return {name: format_time(moment) for name, moment in (("since", since), ("until", until)) if moment is not None}


def _connect(gateway: Gateway, partition: str, seconds: float) -> tuple["Remote", "httpx.Client"]:
    import httpx  # Only now, since every audit command imports this module.

    from evenhand.client.http import Remote

    remote = Remote(gateway, partition)
    remote.settings["timeout"] = httpx.Timeout(seconds, connect=5)
    return remote, httpx.Client(**remote.settings)
