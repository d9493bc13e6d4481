"""Placement: on which replica a request belongs. It asks no store, and never waits."""

import enum
from collections.abc import Iterable
from typing import Final, NamedTuple, TypeAlias

from actors.catalog import Catalog, Kind, Snapshot
from actors.kernel import Published
from actors.permissions import BUILTIN
from actors.principal import LOCAL
from transports.jsonrpc import Fields, members, read, without
from transports.protocol import SKILL_METHODS, TARGET_KEYS, Era

from .. import own_tools, result_pages
from ..handles import Handles
from ..request import ClientRequest
from ..request_state import Sealer
from ..settings import EndpointSettings
from ..stages.own_tools import inner_call
from ..views import Views

# What has gone with a home, and what the caller can do.
CALL_GONE: Final = "call", "It may have run in part. To start anew, send it without requestState."
TASK_GONE: Final = "task", "It may have run in part, so it was not started again."
RESULT_GONE: Final = "result", "Call the tool again."

LISTS: Final = frozenset({"skills/list", *(kind.method for kind in Kind)})
_ABOUT_A_TASK: Final = "tasks/get", "tasks/result", "tasks/update", "tasks/cancel"
_ABOUT_A_URI: Final = (
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    *SKILL_METHODS,
)
_MAX_IN_FILTER: Final = 10_000  # That are looked at.


class NamedHome(NamedTuple):
    replica: str
    if_gone: tuple[str, str] | None  # None: it is then served here.


class OwnersHome(enum.Enum):
    REQUIRED = enum.auto()
    # It may need that home. If that cannot be reached, only what does need it fails.
    PREFERRED = enum.auto()


Place: TypeAlias = NamedHome | OwnersHome


class Placement:
    def __init__(
        self,
        settings: Published[EndpointSettings],
        catalog: Catalog,
        views: Views,
        handles: Handles,
        sealer: Sealer,
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._views = views
        self._handles = handles
        self._sealer = sealer
        self._snapshot: Snapshot | None = None
        self._isolated: frozenset[str] = frozenset()

    def of(self, request: ClientRequest) -> Place | None:
        """Return None if any replica may serve it. Raises RpcError."""
        method, params = request.method, request.params
        if method in _ABOUT_A_TASK:
            id = read(params, "taskId", str)
            home = self._handles.other_home("task", id, request.client.principal)
            return NamedHome(home, TASK_GONE) if home else None
        if "requestState" not in params or not _is_retry(request):
            return self._by_target(request)
        state = self._sealer.read(request)
        is_here = state.home == self._handles.home
        if state.needs_home:
            return None if is_here else NamedHome(state.home, CALL_GONE)
        place = self._by_target(request)
        return NamedHome(state.home, None) if state.is_counted and not (is_here or place) else place

    def split_filter(
        self, request: ClientRequest, wanted: Fields
    ) -> tuple[dict[str, list[str]], Fields, OwnersHome | None]:
        """Return a listener's tasks by their homes, the rest of its filter, and where that goes."""
        tasks: dict[str, list[str]] = {}
        for id in (read(wanted, "taskIds", list[str]) or [])[:_MAX_IN_FILTER]:
            sealed = self._handles.open("task", id, request.client.principal)
            if sealed and not sealed.has_expired:
                tasks.setdefault(sealed.home, []).append(id)
        if not ((rest := without(wanted, "taskIds")) and (servers := self._isolated_for(request))):
            return tasks, rest, None
        uris = (read(wanted, "resourceSubscriptions", list[str]) or [])[:_MAX_IN_FILTER]
        is_required = not servers.isdisjoint(self._servers_of(request, uris))
        return tasks, rest, OwnersHome.REQUIRED if is_required else OwnersHome.PREFERRED

    def _by_target(self, request: ClientRequest) -> Place | None:
        method, params = request.method, request.params
        if method == "tools/call":
            return self._of_call(request)
        if method in LISTS:  # An owner's lists come by its own link.
            return OwnersHome.PREFERRED if self._isolated_for(request) else None
        if method == "completion/complete":
            params = members(params, "ref")
        elif method != "prompts/get" and method not in _ABOUT_A_URI:
            return None
        uri = read(params, "uri", str) if method != "prompts/get" else None
        if uri and uri.startswith(result_pages.PREFIX):
            return self._of_result(request, uri)
        if not (servers := self._isolated_for(request)):
            return None
        if uri:
            return _for_server(next(iter(self._servers_of(request, [uri])), None), servers)
        return self._of_name(request, Kind.PROMPTS, read(params, "name", str) or "", servers)

    def _of_call(self, request: ClientRequest) -> Place | None:
        params, settings = request.params, self._settings.value
        name = read(params, "name", str)
        if name == own_tools.CALL:
            toolset = request.client.toolset
            if (settings.toolsets[toolset] if toolset else settings).search:
                name = read(params := inner_call(members(params, "arguments")), "name", str)
        if name == own_tools.READ:
            uri = read(members(params, "arguments"), "uri", str) or ""
            if uri.startswith(result_pages.PREFIX):
                return self._of_result(request, uri)
        if not (servers := self._isolated_for(request) | self._builtin_for(request)):
            return None
        return self._of_name(request, Kind.TOOLS, name or "", servers)

    def _of_name(
        self, request: ClientRequest, kind: Kind, name: str, servers: frozenset[str]
    ) -> OwnersHome | None:
        """A script, a search, or a name that only the owner's own link lists, has no server."""
        view = self._views.seen_by(request)
        entry = view.entry(kind, name)
        server = entry.server if entry else view.snapshot.server_with_prefix_of(name)
        return _for_server(server, servers)

    def _of_result(self, request: ClientRequest, uri: str) -> NamedHome | None:
        id = result_pages.id_in(uri)
        home = self._handles.other_home("result", id, request.client.principal)
        return NamedHome(home, RESULT_GONE) if home else None

    def _servers_of(self, request: ClientRequest, uris: Iterable[str]) -> set[str]:
        known = self._views.uris_of(request.client)
        return {route.server for uri in uris if (route := known.resolve(uri, guess=True))}

    def _isolated_for(self, request: ClientRequest) -> frozenset[str]:
        """Return the servers that a client sees, and has a link to that outlasts its request."""
        if (snapshot := self._catalog.snapshot) is not self._snapshot:
            records, self._snapshot = snapshot.records.items(), snapshot
            self._isolated = frozenset(name for name, each in records if each.server.spec.isolated)
        client = request.client
        if not self._isolated or (client.principal is LOCAL and not client.session):
            return frozenset()
        return frozenset(filter(self._views.of(client).sees, self._isolated))

    def _builtin_for(self, request: ClientRequest) -> frozenset[str]:
        """The built-in tools keep what a client has read, and its jobs."""
        if BUILTIN not in self._catalog.snapshot.records:
            return frozenset()
        view = self._views.of(request.client)
        return frozenset([BUILTIN] if view.policy.workspace and view.sees(BUILTIN) else [])


def _is_retry(request: ClientRequest) -> bool:
    return (
        request.method in TARGET_KEYS
        and request.client_context.era is Era.MODERN
        and read(request.params, "requestState", object) is not None
    )


def _for_server(server: str | None, at_home: frozenset[str]) -> OwnersHome | None:
    if server is None:
        return OwnersHome.PREFERRED
    return OwnersHome.REQUIRED if server in at_home else None
