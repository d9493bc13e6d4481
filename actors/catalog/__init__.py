"""The catalog: what all the servers offer, under which names, ready to serve."""

from .actor import Catalog, CatalogChanged, UpdateServers
from .entries import Entry, tool_definition
from .kinds import Kind
from .listing import Listing, encode_entries
from .records import ServerList, ServerRecord
from .section import Section
from .servers import CatalogServer, catalog_servers
from .snapshot import Snapshot

__all__ = [
    "Catalog",
    "CatalogChanged",
    "CatalogServer",
    "Entry",
    "Kind",
    "Listing",
    "Section",
    "ServerList",
    "ServerRecord",
    "Snapshot",
    "UpdateServers",
    "catalog_servers",
    "encode_entries",
    "tool_definition",
]
