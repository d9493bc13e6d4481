"""A view: the catalog as one client's rules let it be seen."""

from collections.abc import Mapping
from typing import Final

from actors.catalog import Catalog, CatalogServer, Entry, Kind, Listing, Snapshot
from actors.permissions import Decision, Policy, ToolRules
from actors.principal import Principal

from .resource_uris import ResourceUris

# For a principal whose entry a reload has removed.
_SEES_NOTHING: Final = Policy((), Decision.DENY, servers=frozenset())


class View:
    """Remembers what the rules say of each server and tool, so that they cost a call nothing."""

    def __init__(self, catalog: Catalog, policy: Policy) -> None:
        self.policy = policy
        self._catalog = catalog
        self._whole = catalog.snapshot
        self._servers_seen: dict[str, bool] = {}
        self._tool_rules: dict[str, ToolRules] = {}
        self._visible = self._narrow(self._whole, {})
        self.uris = ResourceUris(catalog, lambda: self.snapshot)

    @property
    def snapshot(self) -> Snapshot:
        """The part of the catalog's latest snapshot that is not hidden."""
        if (whole := self._catalog.snapshot) is not self._whole:
            unchanged = {
                kind: self._visible.listings[kind]
                for kind, listing in whole.listings.items()
                if listing is self._whole.listings[kind]
            }
            if Kind.TOOLS not in unchanged:
                self._servers_seen.clear()
                self._tool_rules.clear()
            self._whole, self._visible = whole, self._narrow(whole, unchanged)
        return self._visible

    def sees(self, server: str) -> bool:
        return server in self.snapshot.records

    def tool_rules(self, tool: Entry) -> ToolRules:
        """Return the rules for a tool that was just found through `snapshot`."""
        if (rules := self._tool_rules.get(tool.exposed)) is None:
            server = self._whole.records[tool.server].server
            rules = self._tool_rules[tool.exposed] = self.policy.tool_rules(server, tool)
        return rules

    def rules_if_configured(self, tool: Entry) -> ToolRules | None:
        """Return the rules for a tool that was found earlier, unless its server is gone."""
        record = self._catalog.snapshot.records.get(tool.server)
        return self.policy.tool_rules(record.server, tool) if record else None

    def _sees(self, server: CatalogServer) -> bool:
        if (seen := self._servers_seen.get(server.spec.name)) is None:
            seen = self._servers_seen[server.spec.name] = self.policy.sees(server)
        return seen

    def _narrow(self, whole: Snapshot, unchanged: dict[Kind, Listing]) -> Snapshot:
        if not self.policy.may_hide:
            return whole
        policy = self.policy
        records = {name: each for name, each in whole.records.items() if self._sees(each.server)}
        listings = {kind: Listing(kind, records) for kind in Kind}
        # Rules can hide single tools, and a tool's name must not depend on who sees it.
        listings[Kind.TOOLS] = whole.listings[Kind.TOOLS].filtered(
            lambda server, tool: not policy.tool_rules(server, tool).is_hidden
        )
        return Snapshot(records, listings | unchanged)


class Views:
    """The view of each principal, under the rules that are in force now."""

    def __init__(self, catalog: Catalog, policies: Mapping[str, Policy]) -> None:
        self._catalog = catalog
        self._policies = policies
        self._views: dict[str, View] = {}

    def reconfigure(self, policies: Mapping[str, Policy]) -> None:
        self._policies = policies
        self._views.clear()

    def of(self, principal: Principal) -> View:
        if (view := self._views.get(principal.name)) is None:
            policy = self._policies.get(principal.name, _SEES_NOTHING)
            view = self._views[principal.name] = View(self._catalog, policy)
        return view
