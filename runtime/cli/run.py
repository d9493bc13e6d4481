"""`runtime run`: the main job."""

import errno
import logging
import os
import ssl
import stat
import sys
from pathlib import Path
from typing import Final

import click
import trio

from runtime.config import Address, Config, parse_address
from runtime.config.signing_in import OPEN_TO_ALL
from runtime.status import StateLog
from runtime.wiring import open_actors
from transports.own_stdio import open_own_stdio

from .common import WRONG_USAGE, Problem, config_argument, prepare, run_to_exit, verbose_option

logger = logging.getLogger(__name__)

DEFAULT_ADDRESS: Final = Address("127.0.0.1", 8765)


@click.command()
@config_argument
@click.option("--http", metavar="HOST:PORT", help="Serve Streamable HTTP at /mcp.")
@click.option("--stdio", is_flag=True, help="Serve the one client that launched this command.")
@verbose_option
def run(path: Path, http: str | None, stdio: bool, verbose: bool) -> None:
    """Connect to the servers in CONFIG, and serve them on one endpoint.

    With neither flag nor `endpoint.http`: stdio when stdin is a pipe, else HTTP on 127.0.0.1:8765.
    """
    if http is not None and stdio:
        raise click.UsageError("Give --http or --stdio, not both.")
    try:
        address = None if http is None else parse_address(http)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--http") from None
    config = prepare(path, verbose=verbose, level=logging.INFO)
    address = address or config.endpoint.http
    if stdio or (address is None and _launched_by_client()):
        run_to_exit(lambda: _serve_stdio(config), if_stopped=0)
    run_to_exit(lambda: _serve_http(config, address or DEFAULT_ADDRESS), if_stopped=0)


def _launched_by_client() -> bool:
    # Node gives its children a socket. A terminal and /dev/null are both character devices.
    return sys.stdin is not None and not stat.S_ISCHR(os.fstat(0).st_mode)


async def _serve_stdio(config: Config) -> int:
    async with open_own_stdio() as link, open_actors(config, observe=StateLog()) as actors:
        logger.info("Serving on stdio")
        await actors.endpoint.serve_link(link)
    return 0


async def _serve_http(config: Config, address: Address) -> int:
    if not (address.is_loopback or config.clients):
        raise Problem(f"{address.host}: {OPEN_TO_ALL}.", WRONG_USAGE)
    tls = _tls_context(config)
    if not (address.is_loopback or tls):
        logger.warning("Tokens cross the network in the clear; set endpoint.tls_cert")
    sockets = await _listen(address)
    listeners = [
        trio.SSLListener(each, tls, https_compatible=True) if tls else each for each in sockets
    ]
    host = f"[{address.host}]" if ":" in address.host else address.host
    url = f"{'https' if tls else 'http'}://{host}:{sockets[0].socket.getsockname()[1]}/mcp"
    on_terminal = sys.stderr.isatty()
    log = StateLog(quiet=on_terminal)
    async with open_actors(config, observe=log) as actors, trio.open_nursery() as nursery:
        if on_terminal:
            from .live import show_live  # rich is slow to import.

            nursery.start_soon(show_live, actors, url, config.path)
        else:
            logger.info("Serving on %s", url)
        await actors.endpoint.serve_http(listeners)
    return 0


def _tls_context(config: Config) -> ssl.SSLContext | None:
    if not (certificate := config.endpoint.tls_cert):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, config.endpoint.tls_key, password="")
    except OSError as error:
        raise Problem(
            f"{config.path}: endpoint.tls_cert and tls_key must be a certificate and its "
            f"unencrypted key, in PEM form: {error.strerror}",
            WRONG_USAGE,
        ) from None
    return context


async def _listen(address: Address) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(address.port, host=address.host)
    except OSError as error:
        hint = "Is the runtime already running? " if error.errno == errno.EADDRINUSE else ""
        raise Problem(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}. "
            f"{hint}Choose another address with --http."
        ) from None
