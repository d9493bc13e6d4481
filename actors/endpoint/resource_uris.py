"""Which server a URI belongs to, and what a client should call a URI that a server mentions."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final, NamedTuple

from actors.catalog import Catalog, Snapshot, uris
from transports.jsonrpc import Fields, raw, read

from . import content
from .skills.directories import SkillDirectories

MAX_LINKS: Final = 10_000
_MAX_LINK_LENGTH: Final = 4096
_OVERHEAD: Final = 200  # About what a link takes beside its text, or a skill's directory with it.


class ResourceRoute(NamedTuple):
    server: str
    original: str  # The server's own URI.


class ResourceUris:
    def __init__(self, catalog: Catalog, visible: Callable[[], Snapshot], is_shared: bool) -> None:
        """If `is_shared`, a link must lead to its server on replicas that never saw it."""
        self._is_shared = is_shared
        self._catalog = catalog
        self._visible = visible
        # A result may link to a resource that its server lists nowhere.
        self._linked: OrderedDict[str, str] = OrderedDict()
        self._length = 0  # Of all those links.
        self._skills = SkillDirectories()

    @property
    def memory(self) -> int:
        return self._length + _OVERHEAD * (len(self._linked) + len(self._skills))

    def resolve(self, uri: str, *, guess: bool = False) -> ResourceRoute | None:
        whole, snapshot = self._catalog.snapshot, self._visible()
        if (parts := uris.unalias(uri)) and (server := whole.server_with_slug(parts[0])):
            return ResourceRoute(server, parts[1]) if server in snapshot.records else None
        linker = self._linked.get(uri)
        server = (
            snapshot.server_listing(uri)
            or (linker if linker in whole.records else None)
            or snapshot.server_with_template_for(uri)
            or self._server_with_skill_for(uri)
            or (snapshot.likely_server_for(uri) if guess else None)
        )
        return ResourceRoute(server, uri) if server else None

    def is_taken(self, server: str, uris: Iterable[str]) -> bool:
        """Whether any of a server's URIs would lead elsewhere."""
        return any(self.resolve(uri) not in (None, (server, uri)) for uri in uris)

    def remember(self, server: str, uri: str) -> None:
        """Have a URI that is not taken lead to this server, until newer ones push it out."""
        if len(uri) <= _MAX_LINK_LENGTH:
            self._length += 0 if uri in self._linked else len(uri)
            self._linked[uri] = server
            self._linked.move_to_end(uri)
        if len(self._linked) > MAX_LINKS:
            self._length -= len(self._linked.popitem(last=False)[0])

    def claim_skill(self, server: str, directory: str) -> bool:
        """Have what is in a skill's directory lead to this server. Return whether it does."""
        is_searched_for = directory.startswith(uris.SKILL_SCHEME)  # By a replica that reads it.
        if self._is_shared and not (is_searched_for or self._is_evident(server, directory)):
            return False
        self._skills.keep_only(self._visible().records)
        return self._skills.claim(server, directory)

    def forget_hidden(self) -> None:
        """Forget the links to servers that new rules have hidden."""
        seen = self._visible().records
        self._linked = OrderedDict(each for each in self._linked.items() if each[1] in seen)
        self._length = sum(map(len, self._linked))

    def rewrite_links(self, server: str, result: Fields) -> Fields:
        """Make each URI in the result of a tool or prompt lead back to this server."""

        def rewrite(block: Fields) -> Fields:
            match read(block, "type", str):
                case "resource_link":
                    return self._link(server, block)
                case "resource":
                    return content.rewrite_member(block, "resource", partial(self._link, server))
            return block

        return content.rewrite_blocks(result, content.MENTIONS_RESOURCE, rewrite)

    def with_alias(self, server: str, holder: Fields, like: str | None = None) -> Fields:
        """Replace the `uri` of an object with its alias, of the same form as `like`."""
        record, uri = self._catalog.snapshot.records.get(server), read(holder, "uri", str)
        if not (record and uri):
            return holder
        return holder | {"uri": raw(uris.alias(record.server.slug, uri, like))}

    def _server_with_skill_for(self, uri: str) -> str | None:
        self._skills.keep_only(self._visible().records)
        return self._skills.server_of(uri)

    def _is_evident(self, server: str, uri: str) -> bool:
        """Whether the lists alone lead to this server."""
        snapshot = self._visible()
        return server == (
            snapshot.server_listing(uri)
            or snapshot.server_with_template_for(uri)
            or snapshot.likely_server_for(uri)
        )

    def _link(self, server: str, holder: Fields) -> Fields:
        if not (uri := read(holder, "uri", str)) or len(uri) > _MAX_LINK_LENGTH:
            return holder
        if self.is_taken(server, [uri]) or (self._is_shared and not self._is_evident(server, uri)):
            return self.with_alias(server, holder)
        self.remember(server, uri)
        return holder
