"""Which server a URI belongs to, and what a client should call a URI that a server mentions."""

from collections import OrderedDict
from functools import partial
from typing import TYPE_CHECKING, Final

from actors.catalog import uris
from transports.jsonrpc import Fields, raw, read

from . import content

if TYPE_CHECKING:
    from .views import View

MAX_LINKS: Final = 10_000
_MAX_LINK_LENGTH: Final = 4096


class ResourceUris:
    def __init__(self, view: "View") -> None:
        self._view = view
        self._catalog = view.catalog
        # A result may link to a resource that its server lists nowhere.
        self._links: OrderedDict[str, str] = OrderedDict()

    def resolve(self, uri: str, *, guess: bool = False) -> tuple[str, str] | None:
        """The server, and its own name for the resource."""
        if (parts := uris.unalias(uri)) and (server := self._catalog.by_slug.get(parts[0])):
            return (server, parts[1]) if self._view.sees(server) else None
        server = self._claimant(uri) or (self._view.snapshot.likely_holder(uri) if guess else None)
        return (server, uri) if server else None

    def links_from(self, server: str, result: Fields) -> Fields:
        """The result of a tool or prompt, with each URI in it leading back to this server."""

        def rewrite(block: Fields) -> Fields:
            match read(block, "type", str):
                case "resource_link":
                    return self._outward(server, block)
                case "resource":
                    return content.rewrite_member(block, "resource", partial(self._outward, server))
            return block

        return content.rewrite_blocks(result, content.MENTIONS_RESOURCE, rewrite)

    def aliased(self, server: str, holder: Fields) -> Fields:
        source, uri = self._catalog.sources.get(server), read(holder, "uri", str)
        return holder | {"uri": raw(uris.alias(source.slug, uri))} if source and uri else holder

    def _outward(self, server: str, holder: Fields) -> Fields:
        if not (uri := read(holder, "uri", str)) or len(uri) > _MAX_LINK_LENGTH:
            return holder
        if (claim := self.resolve(uri)) and claim != (server, uri):
            return self.aliased(server, holder)
        self._links[uri] = server
        self._links.move_to_end(uri)
        if len(self._links) > MAX_LINKS:
            self._links.popitem(last=False)
        return holder

    def _claimant(self, uri: str) -> str | None:
        snapshot = self._view.snapshot
        if (linker := self._links.get(uri)) not in self._catalog.sources:
            linker = None
        return snapshot.lister(uri) or linker or snapshot.templater(uri)
