"""OAUTHBEARER logins (RFC 7628), with tokens from an OAuth server or from a function of the operator's.

A broker that limits sessions closes a connection whose token has expired. The next connection brings a new token.
"""

import asyncio
import pkgutil
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider

from evenhand.bus.errors import BusError, Denied, Unavailable
from evenhand.bus.settings import KafkaSettings

_Grant = tuple[str, float]  # A token, and the seconds for which it is valid.


class _StaleToken(Unavailable):
    """A token that was kept has been revoked, or the clocks differ. The next try brings a new one."""


class _Answer(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """All connections of a process share one token, for half of its life."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._request = partial(_call_hook, settings, _load_hook(settings)) if settings.oauth_token_hook else None
        self._lock = threading.Lock()  # Blocking clients have an event loop each.
        self._token = ""
        self._renew_at = 0.0

    async def token(self) -> str:
        return (await self.take())[0]

    async def take(self) -> tuple[str, bool]:
        """A token, and whether it is new."""
        return await asyncio.to_thread(self._take)

    def forget(self) -> None:
        self._renew_at = 0

    def extensions(self) -> dict[str, str]:
        return self.settings.extensions

    def _take(self) -> tuple[str, bool]:
        if not self._lock.acquire(timeout=self.settings.timeout):
            raise Unavailable("An earlier request for an OAuth token has not ended.")
        try:
            if new := time.time() >= self._renew_at:
                self._token, seconds = self._request() if self._request else _ask_server(self.settings)
                self._renew_at = time.time() + seconds / 2
            return self._token, new
        finally:
            self._lock.release()


tokens_of = cache(Tokens)


class BearerLogin:
    """Takes the place of aiokafka's, which mistakes a refusal for a success."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._new = False

    async def step(self, answer: bytes | None) -> tuple[bytes, bool] | None:
        if answer is None:
            token, self._new = await self._tokens.take()
            extensions = [f"{name}={value}" for name, value in self._tokens.extensions().items()]
            return "\x01".join(["n,,", f"auth=Bearer {token}", *extensions, "", ""]).encode(), True
        if answer:
            self._tokens.forget()
            cause = f"{self._tokens.settings} refused the OAUTHBEARER token: {answer.decode(errors='replace')}."
            raise Denied(cause) if self._new else _StaleToken(cause)
        return None


def _load_hook(settings: KafkaSettings) -> Callable[[], object]:
    try:
        hook: Callable[[], object] = pkgutil.resolve_name(settings.oauth_token_hook or "")
    except (ImportError, AttributeError, ValueError) as error:
        raise BusError(f"Cannot load oauth_token_hook {settings.oauth_token_hook}: {error}.") from None
    return hook


def _call_hook(settings: KafkaSettings, hook: Callable[[], object]) -> _Grant:
    try:
        result = hook()
    except Exception as error:
        raise Unavailable(f"The oauth_token_hook {settings.oauth_token_hook} failed: {error!r}.") from None
    match result:
        case str(token):
            return token, 0
        case (str(token), int() | float() as expiry_ms):
            return token, expiry_ms / 1000 - time.time()
    raise BusError(
        f"The oauth_token_hook {settings.oauth_token_hook} must return a token, "
        "or a token and its expiry in milliseconds since 1970."
    )


def _ask_server(settings: KafkaSettings) -> _Grant:
    """The client credentials grant of RFC 6749."""
    import httpx  # Only now: most installations never need it.

    form = {"grant_type": "client_credentials"} | ({"scope": settings.oauth_scope} if settings.oauth_scope else {})
    login = quote_plus(settings.oauth_client_id or ""), quote_plus(settings.oauth_client_secret or "")
    try:
        response = httpx.post(settings.oauth_token_url or "", data=form, auth=login, timeout=settings.timeout / 2)
    except httpx.HTTPError as error:
        raise Unavailable(f"Cannot get a token from oauth_token_url: {error}.") from None
    if not response.is_success:
        passing = response.is_server_error or response.status_code in (408, 429)
        raise (Unavailable if passing else Denied)(
            f"The oauth_token_url gave client {settings.oauth_client_id!r} no token: "
            f"{response.status_code} {response.text[:200]!r}."
        )
    try:
        answer = msgspec.json.decode(response.content, type=_Answer, strict=False)
    except msgspec.DecodeError as error:
        raise BusError(f"The oauth_token_url did not answer with a token: {error}.") from None
    return answer.access_token, answer.expires_in
