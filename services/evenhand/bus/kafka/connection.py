"""One connection to one broker, with its TLS and its login."""

import ssl
from functools import cache
from typing import Any

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.admin import SaslAuthenticateRequest

from evenhand.bus.errors import BusError
from evenhand.bus.kafka.oauth import BearerLogin, tokens_of
from evenhand.bus.settings import KafkaSettings


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    """The arguments that aiokafka's connections and clients take."""
    protocols = ("SASL_PLAINTEXT", "SASL_SSL") if settings.sasl_user or settings.uses_oauth else ("PLAINTEXT", "SSL")
    return {
        "client_id": settings.client_id,
        "security_protocol": protocols[settings.uses_tls],
        "ssl_context": _tls_context(settings) if settings.uses_tls else None,
        "sasl_mechanism": settings.mechanism,
        "sasl_plain_username": settings.sasl_user,
        "sasl_plain_password": settings.sasl_password,
        "sasl_oauth_token_provider": tokens_of(settings) if settings.uses_oauth else None,
    }


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, SaslAuthenticateRequest):
            request = _Undisclosed(request)
        try:
            return super().send(request, expect_response)
        except NotImplementedError:
            name = type(request).__name__
            raise errors.IncompatibleBrokerVersion(f"the broker takes no version of {name} that is known") from None

    def authenticator_oauth(self) -> BearerLogin:
        return BearerLogin(self._sasl_oauth_token_provider)


class _Undisclosed:
    """A login, which aiokafka would otherwise print with its password or token in a debug log."""

    def __init__(self, request: Any) -> None:
        self._request = request

    def prepare(self, versions: Any) -> "_Undisclosed":
        return _Undisclosed(self._request.prepare(versions))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


@cache
def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        raise BusError(f"Cannot load tls_ca {settings.tls_ca}: {error.strerror}.") from None
    try:
        if settings.tls_cert:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.tls_cert, settings.tls_key, settings.tls_key_password or "")
    except OSError as error:
        raise BusError(f"Cannot load tls_cert {settings.tls_cert} with its key: {error.strerror}.") from None
    return context
