"""The address on which the endpoint listens."""

import ipaddress
import re

import attrs

DEFAULT_PORT = 8765
_ADDRESS = re.compile(
    r"(?:http://)?(?:(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>[a-z0-9.-]*)):)?(?P<port>[0-9]{1,5})(?:/mcp|/)?"
)


@attrs.frozen
class Address:
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        try:
            return self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False


def parse_address(text: str) -> Address:
    found = _ADDRESS.fullmatch(text.strip().lower())
    if not found or int(found["port"]) > 65535:
        raise ValueError('expected HOST:PORT, such as "127.0.0.1:8765"')
    return Address(found["v6"] or found["host"] or "127.0.0.1", int(found["port"]))
