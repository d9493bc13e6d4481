"""What all the servers offer, under which names, ready to serve."""

from .actor import Catalog, CatalogChanged, Describe, UpdateServers
from .entries import Entry
from .kinds import Kind
from .servers import CatalogServer, catalog_servers, owner_by_prefix
from .snapshot import Listing, Snapshot
from .tool_definition import ToolDefinition

__all__ = [
    "Catalog",
    "CatalogChanged",
    "CatalogServer",
    "Describe",
    "Entry",
    "Kind",
    "Listing",
    "Snapshot",
    "ToolDefinition",
    "UpdateServers",
    "catalog_servers",
    "owner_by_prefix",
]
