"""What the catalog knows of one server, as frozen values."""

from collections.abc import Mapping

import attrs

from actors.connection import ServerInfo

from .entries import Entry
from .kinds import Kind
from .section import Section
from .servers import CatalogServer


@attrs.frozen
class ServerList:
    """One server's list of one kind."""

    section: Section
    # Whether the open link gave them, and no newer list is due. Entries that are not fresh stay
    # listed, so that a call can reconnect.
    fresh: bool = False
    awaited: bool = True  # Whether a list is on its way that a request should wait for.

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self.section.entries


@attrs.frozen(kw_only=True)
class ServerRecord:
    server: CatalogServer
    lists: Mapping[Kind, ServerList]
    server_info: ServerInfo | None = None  # From the latest handshake.
    first_connect: bool = True  # Whether its first attempt to connect is still under way.
    cached: bool = False  # Whether its lists are from an earlier run, and not yet fetched again.
    listing_error: str | None = None  # Why its tools could not be listed.
    withheld: tuple[Entry, ...] = ()  # Tools that differ from their pins.
    via: frozenset[str] = frozenset()  # The runtimes that its lists have passed through.

    @property
    def entries(self) -> dict[Kind, tuple[Entry, ...]]:
        return {kind: each.entries for kind, each in self.lists.items()}

    @property
    def pins_unchecked(self) -> bool:
        """Whether it is pinned, and its tools may have changed since they were last checked."""
        return self.server.spec.pins is not None and not self.lists[Kind.TOOLS].fresh
