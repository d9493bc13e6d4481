"""What a sandbox was not let reach, and what would allow it."""

import enum
from typing import NamedTuple

from ..addresses import IpAddress, is_public
from .hosts import Host, HostRule


class Denial(enum.Enum):
    UNLISTED = "is not listed"
    PRIVATE = "has a private address that is not listed"
    FORBIDDEN = "could lead to the runtime itself, so no entry allows it"


class RefusedHost(NamedTuple):
    host: Host
    port: int
    denial: Denial
    address: IpAddress | None = None  # With PRIVATE.

    @property
    def entry(self) -> str | None:
        """The entry of `hosts` that would allow it. Of a private host it opens only this port."""
        if self.denial is Denial.FORBIDDEN:
            return None
        host = self.address or self.host
        is_private = host == "localhost" if isinstance(host, str) else not is_public(host)
        return str(HostRule(host, self.port if is_private or self.port not in (80, 443) else None))

    def __str__(self) -> str:
        remedy = f'; to allow it, add "{self.entry}" to `sandbox.hosts`' if self.entry else ""
        return f"{HostRule(self.host, self.port)} {self.denial.value}{remedy}"
