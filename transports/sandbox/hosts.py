"""The entries of a sandbox's `hosts`, and the one spelling in which hosts are compared."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Final, NamedTuple, TypeAlias

from ..addresses import IpAddress, unmapped

# A name is in lower-case ASCII, with no dot at its end.
Host: TypeAlias = str | IpAddress

LOOPBACK: Final = IPv4Address("127.0.0.1"), IPv6Address("::1")
_MAX_NAME: Final = 253
_LABEL: Final = re.compile(r"[a-z0-9_-]{1,63}")
# Resolvers read a name that ends in one, such as `127.1` or `0x7f000001`, as an address.
_NUMBER: Final = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY: Final = re.compile(
    r"(?:\[(?P<bracketed>[^]]*:[^]]*)]|(?P<bare>[^:[]*))(?::(?P<port>.*))?"
)
_FORMS: Final = 'write "example.com", "*.example.com", "example.com:443", an IP address or "*"'


class HostRule(NamedTuple):
    host: Host  # Or "*", or "*." and a name.
    port: int | None = None  # None is every port.

    def __str__(self) -> str:
        host = f"[{self.host}]" if isinstance(self.host, IPv6Address) else str(self.host)
        return host if self.port is None else f"{host}:{self.port}"

    def matches(self, host: Host, port: int) -> bool:
        """A wildcard matches only names. "localhost" also matches its two addresses."""
        if self.port not in (None, port):
            return False
        if isinstance(self.host, str) and self.host.startswith("*"):
            return isinstance(host, str) and host.endswith(self.host[1:])
        return host == self.host or (self.host == "localhost" and host in LOOPBACK)


def parse_host(text: str) -> HostRule:
    """Parses an entry. Raises ValueError, which does not quote it, as it may hold a secret."""
    if "://" in text:
        raise ValueError('a URL is not a host; write only its host, as in "example.com"')
    if "/" in text:
        raise ValueError("a host has no path, and is no range of addresses; list each host alone")
    name, port = split_port(text.strip())
    if name == "*":
        return HostRule(name, port)
    host = normalize(name.removeprefix("*."))
    if name.startswith("*."):
        if not isinstance(host, str):
            raise ValueError("`*.` goes before a name, not an address; list each address alone")
        return HostRule(f"*.{host}", port)
    if not isinstance(host, str) and host.is_unspecified:
        raise ValueError(
            'no host has this address; write "localhost:PORT", or "*" for public hosts'
        )
    return HostRule(host, port)


def loopback_ports(hosts: Iterable[str]) -> set[int]:
    """Returns the ports of this machine's loopback that are listed by number."""
    rules = map(parse_host, hosts)
    return {port for host, port in rules if port and host in ("localhost", *LOOPBACK)}


def split_port(text: str) -> tuple[str, int | None]:
    """Splits `host`, `host:port` or `[address]:port`. Raises ValueError."""
    if text.count(":") > 1 and not text.startswith("["):
        return text, None
    if not (found := _AUTHORITY.fullmatch(text)):
        raise ValueError(f"this is not a host; {_FORMS}")
    name, port = found["bracketed"] or found["bare"], found["port"]
    if port is not None and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 1 << 16):
        raise ValueError("a port is one number from 1 to 65535; leave it out to allow every port")
    return name, int(port) if port else None


def normalize(text: str) -> Host:
    """Returns a name or an address in its one spelling. Raises ValueError."""
    if len(text) > _MAX_NAME + 1:
        raise ValueError(f"a host has at most {_MAX_NAME} characters; {_FORMS}")
    name = (text.lower() if text.isascii() else _to_ascii(text)).removesuffix(".")
    if "%" not in name:  # An IPv6 zone may be any text.
        with suppress(ValueError):
            return unmapped(ip_address(name))
    labels = name.split(".")
    if len(name) > _MAX_NAME or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError(f"this is not a host; {_FORMS}")
    if _NUMBER.fullmatch(labels[-1]):
        raise ValueError('an IPv4 address is four numbers up to 255, as in "192.168.1.20"')
    return name


def _to_ascii(name: str) -> str:
    # Python's own codec follows IDNA 2003, by which `straße.de` is another host than for clients.
    import idna

    try:
        return idna.encode(name, uts46=True).decode()
    except UnicodeError:
        raise ValueError(f"this is not a valid international name; {_FORMS}") from None
