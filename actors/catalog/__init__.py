"""What all the servers offer, under which names, ready to serve."""

from .actor import Catalog, Change, Describe, Restock
from .entries import Entry
from .kinds import Kind
from .snapshot import Listing, Snapshot
from .sources import Source, make_sources, owner_by_prefix
from .tool_definition import Tool

__all__ = [
    "Catalog",
    "Change",
    "Describe",
    "Entry",
    "Kind",
    "Listing",
    "Restock",
    "Snapshot",
    "Source",
    "Tool",
    "make_sources",
    "owner_by_prefix",
]
