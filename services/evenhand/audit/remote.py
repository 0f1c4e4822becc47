"""The auditor that asks a gateway."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from evenhand.audit import questions as q
from evenhand.audit.answers import Comparison, Rules, Verdict
from evenhand.audit.auditor import Auditor
from evenhand.bus.discovery import Gateway
from evenhand.present.times import checked_moment, format_time

if TYPE_CHECKING:
    import httpx


_ANSWER_SECONDS: Final = 300  # Usage over a year of history takes a while.
_REPLAY_SECONDS: Final = 3600


class RemoteAudit(Auditor):
    """`Audit` for those who have a gateway's URL, and its token if it needs one. Safe to share between threads."""

    def __init__(self, url: str, partition: str = "default", *, token: str | None = None) -> None:
        import httpx  # Only now, since every audit command imports this module.

        from evenhand.client.http import Remote

        self._remote = Remote(Gateway(url, token), partition)
        self._remote.settings["timeout"] = _timeout(_ANSWER_SECONDS)
        self._client = httpx.Client(**self._remote.settings)

    def answer(self, question: q.Question[q.Result]) -> q.Result:
        kind = type(question)
        parameters = q.to_parameters(question)
        q.from_parameters(kind, parameters)  # What is refused here could not even be put in a URL.
        with self._remote.reaching():
            return self._remote.decode(self._client.get(q.ROUTES[kind], params=parameters), q.answer_type(kind))

    def whatif(
        self, config_text: str | None, since: q.Moment = None, until: q.Moment = None, *, rules: Rules | None = None
    ) -> Comparison:
        """The recorded demand under this `queues.yaml`, or with None under the recorded ones, beside what happened.

        `rules` takes the place of their `scheduling.rules`.
        """
        parameters = _window(since, until) | ({"rules": rules} if rules else {})
        return self._replay("whatif", Comparison, parameters, config_text)

    def export(self, since: q.Moment = None, until: q.Moment = None, configurations: bool = True) -> Iterator[bytes]:
        """The demand that `whatif` replays, as the lines of a command file."""
        parameters = _window(since, until) | {"configurations": str(configurations).lower()}
        stream = self._client.stream("GET", "export", params=parameters, timeout=_timeout(_REPLAY_SECONDS))
        with self._remote.reaching(), stream as response:
            if response.status_code != 200:
                response.read()
                self._remote.check(response)
            rest = b""
            for chunk in response.iter_bytes():  # `iter_lines` would also split at a line separator within a name.
                *lines, rest = (rest + chunk).split(b"\n")
                yield from (line + b"\n" for line in lines)

    def verify(self, bus_url: str | None = None) -> Verdict:
        """Has the gateway compare the tables with its own log, so `bus_url` is not used. It is for operators."""

        return self._replay("verify", Verdict)

    def rebuild(self, bus_url: str | None = None) -> None:
        """Has the gateway make the rows anew from its own log, so `bus_url` is not used. It is for operators."""
        self._replay("rebuild", dict)

    def close(self) -> None:
        self._client.close()

    def _replay(
        self, route: str, kind: type[q.Result], parameters: dict[str, str] | None = None, body: str | None = None
    ) -> q.Result:
        with self._remote.reaching():
            response = self._client.post(route, params=parameters, content=body, timeout=_timeout(_REPLAY_SECONDS))
            return self._remote.decode(response, kind)


def _window(since: q.Moment, until: q.Moment) -> dict[str, str]:
    return {
        name: moment if isinstance(moment, str) else format_time(checked_moment(moment))
        for name, moment in (("since", since), ("until", until))
        if moment is not None
    }


def _timeout(seconds: float) -> "httpx.Timeout":
    import httpx

    return httpx.Timeout(seconds, connect=5)
