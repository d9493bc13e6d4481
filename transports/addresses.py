"""Which IP addresses belong to the internet, and not to this machine or its network."""

from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Final, TypeAlias

IpAddress: TypeAlias = IPv4Address | IPv6Address

_UNICAST: Final = ip_network("2000::/3")
_NAT64: Final = ip_network("64:ff9b::/96")
# Python counts these as global, in some of its releases. The last is Azure's host agent.
_SPECIAL: Final = [
    ip_network(each)
    for each in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "168.63.129.16/32")
]


def is_public(address: IpAddress) -> bool:
    if address in _NAT64:
        return is_public(IPv4Address(int(address) & 0xFFFFFFFF))
    if address.version == 6 and address not in _UNICAST:
        return False
    return address.is_global and not (address.is_multicast or any(address in x for x in _SPECIAL))


def unmapped(address: IpAddress) -> IpAddress:
    """Returns the IPv4 address that one like `::ffff:10.0.0.1` stands for, and any other as is."""
    return getattr(address, "ipv4_mapped", None) or address
