"""The listeners on the endpoint's port, with TLS if it is configured."""

import errno
import logging
import ssl

import trio

from runtime.config import Address, Config, ConfigError
from runtime.config.auth import NEEDS_AUTHENTICATION
from runtime.errors import Error
from transports.sockets import open_own_listeners

logger = logging.getLogger(__name__)


async def listen(
    config: Config, address: Address
) -> tuple[list[trio.abc.Listener[trio.abc.Stream]], str]:
    """Open the listeners, and return them with the URL that they serve. Raises Error."""
    if not (address.is_loopback or config.clients):
        raise ConfigError(config.path, f"{address.host}: {NEEDS_AUTHENTICATION}")
    tls = _tls_context(config)
    if not (address.is_loopback or tls):
        logger.warning("Tokens cross the network in the clear; set endpoint.tls_cert")
    try:
        sockets = await open_own_listeners(address.host, address.port)
    except OSError as error:
        hint = "Is the runtime already running? " if error.errno == errno.EADDRINUSE else ""
        raise Error(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}. "
            f"{hint}Choose another address with `endpoint.http`, or for `run` with --http."
        ) from None
    host = f"[{address.host}]" if ":" in address.host else address.host
    url = f"{'https' if tls else 'http'}://{host}:{sockets[0].socket.getsockname()[1]}/mcp"
    return [trio.SSLListener(s, tls, https_compatible=True) if tls else s for s in sockets], url


def _tls_context(config: Config) -> ssl.SSLContext | None:
    if not (certificate := config.endpoint.tls_cert):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, config.endpoint.tls_key, password="")
    except OSError as error:
        raise ConfigError(
            config.path,
            "endpoint.tls_cert and tls_key must be a certificate and its unencrypted key, "
            f"in PEM form: {error.strerror}",
        ) from None
    return context
