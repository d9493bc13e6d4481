"""The catalog as one client may see it."""

from actors.catalog import Catalog, CatalogServer, Entry, Kind, Listing, Snapshot
from actors.permissions import Policy, ToolRules

from .resource_uris import ResourceUris


class View:
    def __init__(self, catalog: Catalog, policy: Policy) -> None:
        self.catalog = catalog
        self.policy = policy
        self.addresses = ResourceUris(self)
        self._whole: Snapshot | None = None
        self._visible: Snapshot | None = None
        self._standings: dict[str, ToolRules] = {}
        self._seen: dict[str, bool] = {}

    @property
    def snapshot(self) -> Snapshot:
        if (whole := self.catalog.snapshot) is not self._whole or not self._visible:
            self._standings.clear()
            self._visible = self._narrowed(whole) if self.policy.may_hide else whole
            self._whole = whole
        return self._visible

    def sees(self, server: str) -> bool:
        if (source := self.catalog.sources.get(server)) is None:
            return False
        if server not in self._seen:
            self._seen[server] = self.policy.sees(source)
        return self._seen[server]

    def tool_rules(self, entry: Entry) -> ToolRules:
        """Of a tool in the latest snapshot. Remembered, so that rules cost a call nothing."""
        if (tool_rules := self._standings.get(entry.exposed)) is None:
            tool_rules = self.policy.tool_rules(self.catalog.sources[entry.server], entry)
            self._standings[entry.exposed] = tool_rules
        return tool_rules

    def _narrowed(self, whole: Snapshot) -> Snapshot:
        def is_shown(source: CatalogServer, entry: Entry) -> bool:
            return not self.policy.tool_rules(source, entry).is_hidden

        def narrow(listing: Listing) -> Listing:
            if self._whole and self._visible and self._whole.listings[listing.kind] is listing:
                return self._visible.listings[listing.kind]
            if listing.kind is Kind.TOOLS:
                return Listing(listing.kind, listing.lists, is_shown)
            return Listing(listing.kind, {k: v for k, v in listing.lists.items() if self.sees(k)})

        return Snapshot(
            {kind: narrow(listing) for kind, listing in whole.listings.items()},
            {
                name: server_info
                for name, server_info in whole.server_infos.items()
                if self.sees(name)
            },
        )
