"""A view: the catalog as one client's rules let it be seen.

Clients whose rules are equal share all that is worked out from those. When the catalog changes,
the rules are tried only on the lists that have changed, and a call tries them only on its own tool.
"""

from collections.abc import Iterable, Mapping
from typing import Final
from weakref import WeakKeyDictionary

import trio

from actors.catalog import Catalog, CatalogServer, Entry, Kind, Listing, Section, Snapshot
from actors.permissions import Decision, Policy, ToolRules
from actors.principal import Principal

from .portable_tools import PortabilityWarnings, PortableTools
from .resource_uris import ResourceUris

# For a principal whose entry a reload has removed.
_SEES_NOTHING: Final = Policy((), Decision.DENY, servers=frozenset())
_TOOLS_PER_TURN: Final = 64


class View:
    """Remembers what the rules say of each server and tool, so that they cost a call nothing."""

    def __init__(self, catalog: Catalog, policy: Policy) -> None:
        self.policy = policy
        self.portable_tools = PortableTools()
        self._catalog = catalog
        self._whole = catalog.snapshot
        self._servers_seen: dict[str, tuple[CatalogServer, bool]] = {}
        self._tool_rules: dict[str, ToolRules] = {}
        # The part of each section that is not hidden, or None if that is all of it.
        self._shown: WeakKeyDictionary[Section, tuple[CatalogServer, Section | None]]
        self._shown = WeakKeyDictionary()
        self._filtering = trio.Lock()
        self._visible = self._narrow(self._whole, {})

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
                self._tool_rules.clear()
            self._whole, self._visible = whole, self._narrow(whole, unchanged)
        return self._visible

    def sees(self, server: str) -> bool:
        return server in self.snapshot.records

    def entry(self, kind: Kind, name: str) -> Entry | None:
        """Return a tool or a prompt, unless it is hidden."""
        visible = self.snapshot
        if kind is not Kind.TOOLS or not self.policy.may_hide:
            return visible.listings[kind].routes.get(name)
        tool = self._whole.listings[kind].routes.get(name)
        return tool if tool and not self.tool_rules(tool).is_hidden else None

    def tool_rules(self, tool: Entry) -> ToolRules:
        """Return the rules for a tool that was just found through this view."""
        if (rules := self._tool_rules.get(tool.exposed)) is None:
            server = self._whole.records[tool.server].server
            rules = self._tool_rules[tool.exposed] = self.policy.tool_rules(server, tool)
        return rules

    def rules_if_configured(self, tool: Entry) -> ToolRules | None:
        """Return the rules for a tool that was found earlier, unless its server is gone."""
        record = self._catalog.snapshot.records.get(tool.server)
        return self.policy.tool_rules(record.server, tool) if record else None

    def has_many_unfiltered_tools(self) -> bool:
        """Whether to await `filter_tools` before using the listing of all tools."""
        return sum(len(section.entries) for _, section in self._unfiltered()) > _TOOLS_PER_TURN

    async def filter_tools(self) -> None:
        """Try the rules on the tools that are new to this view, a few each turn."""
        async with self._filtering:
            for server, section in self._unfiltered():
                shown: list[Entry] = []
                for start in range(0, len(section.entries), _TOOLS_PER_TURN):
                    await trio.lowlevel.checkpoint()
                    shown += self._not_hidden(
                        server, section.entries[start : start + _TOOLS_PER_TURN]
                    )
                self._remember(server, section, shown)

    def _unfiltered(self) -> list[tuple[CatalogServer, Section]]:
        if not self.policy.may_hide:
            return []
        tools = self._catalog.snapshot.listings[Kind.TOOLS]
        pairs = ((tools.records[name].server, each) for name, each in tools.sections.items())
        return [pair for pair in pairs if not self._is_filtered(*pair)]

    def _is_filtered(self, server: CatalogServer, section: Section) -> bool:
        return section in self._shown and self._shown[section][0] is server

    def _not_hidden(self, server: CatalogServer, tools: Iterable[Entry]) -> list[Entry]:
        return [tool for tool in tools if not self.policy.tool_rules(server, tool).is_hidden]

    def _remember(self, server: CatalogServer, section: Section, shown: list[Entry]) -> None:
        is_whole = len(shown) == len(section.entries)
        self._shown[section] = server, None if is_whole else Section(Kind.TOOLS, tuple(shown))

    def _shown_part(self, server: CatalogServer, section: Section) -> Section:
        if not self._is_filtered(server, section):
            self._remember(server, section, self._not_hidden(server, section.entries))
        return self._shown[section][1] or section

    def _narrow(self, whole: Snapshot, unchanged: dict[Kind, Listing]) -> Snapshot:
        if not self.policy.may_hide:
            return whole
        earlier, self._servers_seen = self._servers_seen, {}
        for name, record in whole.records.items():
            if (seen := earlier.get(name)) is None or seen[0] is not record.server:
                seen = record.server, self.policy.sees(record.server)
            self._servers_seen[name] = seen
        records = {
            name: each for name, each in whole.records.items() if self._servers_seen[name][1]
        }
        listings = {kind: Listing(kind, records) for kind in Kind}
        # Rules can hide single tools, and a tool's name must not depend on who sees it.
        listings[Kind.TOOLS] = whole.listings[Kind.TOOLS].filtered(self._shown_part)
        return Snapshot(records, listings | unchanged)


class Views:
    """The view of each principal under the rules in force now, and the links that it was given."""

    def __init__(self, catalog: Catalog, policies: Mapping[str, Policy]) -> None:
        self.portability_warnings = PortabilityWarnings()
        self._catalog = catalog
        self._policies = policies
        self._by_name: dict[str, View] = {}
        self._by_policy: dict[Policy, View] = {}
        self._uris: dict[str, ResourceUris] = {}

    def reconfigure(self, policies: Mapping[str, Policy]) -> None:
        before, self._policies = self._policies, policies
        in_force = set(policies.values())
        self._by_name.clear()
        self._by_policy = {key: view for key, view in self._by_policy.items() if key in in_force}
        self._uris = {name: uris for name, uris in self._uris.items() if name in policies}
        for name, uris in self._uris.items():
            if policies[name] != before.get(name):
                uris.forget_hidden()

    def of(self, principal: Principal) -> View:
        return self._by_name.get(principal.name) or self._of_name(principal.name)

    def uris_of(self, principal: Principal) -> ResourceUris:
        name = principal.name
        if (uris := self._uris.get(name)) is None:
            uris = self._uris[name] = ResourceUris(
                self._catalog, lambda: self._of_name(name).snapshot
            )
        return uris

    def _of_name(self, name: str) -> View:
        if (view := self._by_name.get(name)) is None:
            policy = self._policies.get(name, _SEES_NOTHING)
            if (view := self._by_policy.get(policy)) is None:
                view = self._by_policy[policy] = View(self._catalog, policy)
            self._by_name[name] = view
        return view
