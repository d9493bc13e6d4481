"""A sandbox's only way out: an HTTP proxy, and the ports of loopback that are forwarded."""

import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Final, TypeAlias

import trio

from ..quota import Quota
from ..sockets import descriptor_limit, descriptors_are_short
from .refusals import RefusedHost
from .requests import CONNECT_TIMEOUT, serve_requests
from .routes import HostDenied, HostPolicy, connect
from .settings import Sandbox
from .tunnel import tunnel
from .turns import SandboxTurns

logger = logging.getLogger(__name__)

_Handler: TypeAlias = Callable[[trio.SocketStream], Awaitable[None]]

MAX_CONNECTIONS: Final = 256
_MAX_CONNECTIONS_IN_ALL: Final = 1024
_ALWAYS_ALLOWED: Final = 4
_CONNECTIONS: Final = trio.lowlevel.RunVar[Quota | None]("connections of sandboxes")
_PAUSE: Final = 0.05


async def serve_proxy(
    sandbox: Sandbox, listener: socket.socket, ports: Mapping[int, socket.socket]
) -> None:
    """Serves until it is cancelled. The caller closes the listening sockets after that."""
    policy, report = HostPolicy(sandbox.hosts, sandbox.closed_ports), sandbox.on_refusal
    async with trio.open_nursery() as nursery:
        accept, turns = _Acceptor(nursery).accept, SandboxTurns()
        serve = partial(serve_requests, policy=policy, report=report, turns=turns)
        nursery.start_soon(accept, listener, serve)
        for port, forwarded in ports.items():
            nursery.start_soon(
                accept, forwarded, partial(_forward_port, port, policy, report, turns)
            )


async def _forward_port(
    port: int,
    policy: HostPolicy,
    report: Callable[[RefusedHost], None],
    turns: SandboxTurns,
    inside: trio.SocketStream,
) -> None:
    try:
        with suppress(OSError, trio.TooSlowError):
            with trio.fail_after(CONNECT_TIMEOUT):
                outside = await connect(await policy.addresses_of("localhost", port), port)
            async with outside:
                await tunnel(inside, outside, turns)
    except HostDenied as error:
        report(error.refused)


class _Acceptor:
    """Takes one sandbox's connections. Those without room wait in the system's queue."""

    def __init__(self, nursery: trio.Nursery) -> None:
        if (quota := _CONNECTIONS.get(None)) is None:
            # Each has two descriptors, so together they get a quarter of those.
            total = min(descriptor_limit() // 8, _MAX_CONNECTIONS_IN_ALL)
            _CONNECTIONS.set(quota := Quota(total, floor=_ALWAYS_ALLOWED))
        self._share = quota.share_of(self)
        self._nursery = nursery

    async def accept(self, listener: socket.socket, handler: _Handler) -> None:
        listener.setblocking(False)
        while True:
            await trio.lowlevel.wait_readable(listener)
            if self._has_room():
                with suppress(OSError):
                    accepted = trio.socket.socket(fileno=listener.accept()[0].detach())
                    self._nursery.start_soon(self._run, handler, trio.SocketStream(accepted))
                    self._share.add()
                    continue
            await trio.sleep(_PAUSE)

    def _has_room(self) -> bool:
        share = self._share
        return share.held < MAX_CONNECTIONS and share.has_room() and not descriptors_are_short()

    async def _run(self, handler: _Handler, stream: trio.SocketStream) -> None:
        try:
            async with stream:
                await handler(stream)
        except Exception:  # It would end the server, whose other connections are sound.
            logger.exception("A connection of a sandbox failed")
        finally:
            self._share.give_back()
