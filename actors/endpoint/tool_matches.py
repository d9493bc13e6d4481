"""Finding which entries of the config, such as rate limits or hooks, name a call's tool."""

from collections.abc import Mapping
from typing import Final, Generic, TypeVar

from actors import errors
from actors.catalog import Entry
from actors.permissions import Decision, Policy, Rule, Workspace

from .request import ClientRequest
from .views import Views

T = TypeVar("T")

_REMEMBERED_TOOLS: Final = 10_000


class ToolMatches(Generic[T]):
    """An entry names the tools that its rules would deny. With None, it names all."""

    def __init__(
        self, rules: Mapping[T, tuple[Rule, ...] | None], workspace: Workspace | None, views: Views
    ) -> None:
        self._policies = {
            entry: None if each is None else Policy(each, Decision.ALLOW, None, workspace)
            for entry, each in rules.items()
        }
        self._views = views
        self._by_tool: dict[tuple[str, str, str], list[T]] = {}

    def of(self, tool: Entry, request: ClientRequest) -> list[T]:
        """Return them in their order. Raises RpcError."""
        if (found := self._by_tool.get(key := (tool.server, tool.original, tool.exposed))) is None:
            if (record := self._views.seen_by(request).snapshot.records.get(tool.server)) is None:
                raise errors.unavailable(tool.server, "it was removed")
            if len(self._by_tool) >= _REMEMBERED_TOOLS:
                self._by_tool.clear()
            found = self._by_tool[key] = [
                entry
                for entry, policy in self._policies.items()
                if policy is None or policy.tool_rules(record.server, tool).rules
            ]
        return found
