"""What a failed request means, and whether another try can succeed."""

import ssl

from aiokafka import errors

from evenhand.bus.errors import BusError, Denied, MissingTopic, Unavailable
from evenhand.bus.settings import KafkaSettings

_REFUSED_LOGIN = (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)
_DENIALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)
_PASSING = (  # Beside those that aiokafka calls retriable.
    OSError,
    errors.BrokerNotAvailableError,
    errors.ReplicaNotAvailableError,
    errors.StaleLeaderEpochCodeError,  # Its name for NETWORK_EXCEPTION.
    errors.ConcurrentTransactions,
    errors.UnknownError,  # Every code that is newer than it knows.
)


class Incomplete(Unavailable):
    """An answer left out what was asked for, as that of a starting or throttling broker may."""

    def __init__(self, settings: KafkaSettings, what: str) -> None:
        super().__init__(f"{settings} answered without {what}.")


def check(code: int, detail: str | None = None) -> None:
    if code:
        kind = errors.for_code(code)
        details = [detail] if detail else []
        raise kind(*details) if kind.errno == code else kind(", ".join([f"code {code}", *details]))


def explain(error: BaseException, settings: KafkaSettings, action: str) -> BusError:
    """`action` completes "cannot ...". aiokafka wraps some errors, so the innermost one speaks."""
    while isinstance(error, errors.KafkaError) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, BusError):
        return error
    if isinstance(error, _REFUSED_LOGIN):
        whose = f" of user {settings.sasl_user!r}" if settings.sasl_user else ""
        return Denied(f"{settings} refused the {settings.mechanism} login{whose}.")
    if isinstance(error, _DENIALS):
        return Denied(f"{settings} does not allow this user to {action}. `evenhand topics plan` lists the ACLs.")
    if isinstance(error, errors.InvalidTransactionTimeout):
        return BusError(
            f"{settings} allows no transaction of {settings.transaction_timeout:g} s. "
            "Set transaction_timeout to the broker's transaction.max.timeout.ms or less."
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return Denied(f"The certificate of {settings} is not trusted: {error.verify_message}. See tls_ca.")
    if isinstance(error, ssl.SSLError) and "ALERT" in str(error.reason) and "CERTIFICATE" in error.reason:
        return Denied(f"{settings} wants a client certificate that it trusts. See tls_cert.")
    if isinstance(error, TimeoutError):
        return Unavailable(f"Cannot {action}: {settings} did not answer in time.")
    if isinstance(error, ConnectionRefusedError):
        return Unavailable(f"Cannot {action}: {settings} refused the connection.")
    if isinstance(error, ConnectionError | EOFError | errors.KafkaConnectionError):
        return Unavailable(f"Cannot {action}: {settings} closed the connection. It is down, or TLS or SASL differ.")
    passing = isinstance(error, _PASSING) or getattr(error, "retriable", False)
    return (Unavailable if passing else BusError)(f"Cannot {action} on {settings}: {str(error).rstrip('.')}.")


def missing(name: str, settings: KafkaSettings) -> MissingTopic:
    return MissingTopic(f"{settings} has no topic {name}. A scheduler creates it, or see `evenhand topics plan`.")
