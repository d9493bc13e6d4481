"""Decides which addresses a sandbox may reach, and connects to those."""

import errno
import socket
from collections.abc import Collection, Iterable, Sequence
from ipaddress import ip_address
from typing import Final

import trio

from ..addresses import IpAddress, is_public, unmapped
from ..sockets import enable_keepalive, own_ports
from .hosts import LOOPBACK, Host, parse_host
from .refusals import Denial, RefusedHost

# A look-up holds one of trio's 40 threads until it ends, so slow ones must not take them all.
MAX_LOOKUPS: Final = 4
MAX_LOOKUPS_IN_ALL: Final = 16
_LOOKUPS: Final = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("look-ups of sandboxes")
_MAX_ADDRESSES: Final = 8
_NEXT_ADDRESS_DELAY: Final = 0.25  # As in RFC 8305.


class HostDenied(Exception):
    def __init__(self, refused: RefusedHost) -> None:
        self.refused = refused


class HostPolicy:
    """What one sandbox may reach."""

    def __init__(self, hosts: Iterable[str], closed_ports: Collection[int] = ()) -> None:
        self._closed_ports = closed_ports
        self._rules = [parse_host(each) for each in hosts]
        self._lookups = trio.CapacityLimiter(MAX_LOOKUPS)

    async def addresses_of(self, host: Host, port: int) -> list[IpAddress]:
        """Returns the allowed ones, at least one. Raises HostDenied or socket.gaierror."""
        if not isinstance(host, str):
            found, is_listed = [host], self._lists("*", port)
        elif host == "localhost":
            found, is_listed = list(LOOPBACK), False
        elif is_listed := self._lists(host, port):
            found = await self._look_up(host)
        else:  # A look-up would carry the name to whoever runs its domain.
            raise HostDenied(RefusedHost(host, port, Denial.UNLISTED))

        # The runtime's endpoint would give a sandbox every tool of every other server.
        if port in self._closed_ports or port in own_ports():
            found = [each for each in found if not _is_this_machine(each)]
        others = [each for each in found if not each.is_unspecified]
        if not others:
            raise HostDenied(RefusedHost(host, port, Denial.FORBIDDEN))
        allowed = [
            each for each in others if (is_listed and is_public(each)) or self._lists(each, port)
        ]
        if allowed:
            return allowed
        if isinstance(host, str) and is_listed:
            raise HostDenied(RefusedHost(host, port, Denial.PRIVATE, others[0]))
        raise HostDenied(RefusedHost(host, port, Denial.UNLISTED))

    def _lists(self, host: Host, port: int) -> bool:
        return any(rule.matches(host, port) for rule in self._rules)

    async def _look_up(self, name: str) -> list[IpAddress]:
        if (in_all := _LOOKUPS.get(None)) is None:
            _LOOKUPS.set(in_all := trio.CapacityLimiter(MAX_LOOKUPS_IN_ALL))
        async with self._lookups, in_all:
            found = await trio.socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(unmapped(ip_address(each[4][0])) for each in found))


def _is_this_machine(address: IpAddress) -> bool:
    """Only an address of this machine can be bound, and a public one may be among those."""
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return address.is_loopback or error.errno != errno.EADDRNOTAVAIL
    return True


async def connect(addresses: Sequence[IpAddress], port: int) -> trio.SocketStream:
    """Returns a stream to the first address that answers. Raises OSError.

    trio's `open_tcp_stream` does the same for a name, which it would look up a second time.
    """
    streams: list[trio.SocketStream] = []
    errors: list[OSError] = []

    async def attempt(address: IpAddress, failed: trio.Event) -> None:
        try:
            streams.append(await trio.open_tcp_stream(str(address), port))
            nursery.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            failed.set()

    try:
        async with trio.open_nursery() as nursery:
            for address in _interleaved(addresses)[:_MAX_ADDRESSES]:
                nursery.start_soon(attempt, address, failed := trio.Event())
                with trio.move_on_after(_NEXT_ADDRESS_DELAY):
                    await failed.wait()
        if not streams:
            raise errors[0]
        enable_keepalive(streams[0])
        return streams.pop(0)
    finally:
        for stream in streams:
            stream.socket.close()


def _interleaved(addresses: Sequence[IpAddress]) -> list[IpAddress]:
    """Puts one of the other family second, in case the first family has no route."""
    first, *rest = addresses
    other = [each for each in rest if each.version != first.version][:1]
    return [first, *other, *(each for each in rest if each not in other)]
