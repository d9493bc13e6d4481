"""The catalog actor."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Final, TypeAlias, assert_never

import attrs
import trio

from actors import errors
from actors.connection import (
    Connected,
    Connection,
    Disabled,
    LinkState,
    Pending,
    Pool,
    ServerInfo,
    ServerListChanged,
    StateChanged,
)
from actors.kernel import Actor, Busy, Handle, Reply, Stopped
from transports.jsonrpc import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError

from . import names, pins
from .disk_cache import CachedServer, DiskCache
from .entries import Entry, make_entries, renamed
from .kinds import Kind
from .pagination import fetch
from .servers import CatalogServer, catalog_servers
from .snapshot import Listing, ServerList, Snapshot
from .tool_definition import ToolDefinition, parse_tools

logger = logging.getLogger(__name__)

PARSED_SERVERS: Final = 20
# A server that keeps announcing changes, or failing to list, is asked ever more rarely.
_FIRST_DELAY: Final = 0.05
_MAX_DELAY: Final = 60.0
_CALM_AFTER: Final = 1.0


@attrs.frozen
class Describe:
    server: str
    reply: Reply[tuple[ToolDefinition, ...]]


@attrs.frozen
class UpdateServers:
    """The pool has changed."""

    max_name_length: int
    recalled: Mapping[str, CachedServer]
    reply: Reply[None]


@attrs.frozen
class CatalogChanged:
    """Told to the observer: clients should list again."""

    capability: str


@attrs.define(eq=False)
class _Fetch:
    """The keeping of one list of one link up to date."""

    server: str
    kind: Kind
    generation: int
    scope: trio.CancelScope | None = None  # While a task is at it.
    again: bool = False
    announced: bool = False
    delay: float = 0.0
    finished_at: float = 0.0


@attrs.frozen
class _Fetched:
    fetch: _Fetch
    entries: tuple[Entry, ...] | None  # None: it failed, and is worth another try.
    trouble: str | None = None
    withheld: tuple[Entry, ...] = ()


CatalogMessage: TypeAlias = StateChanged | ServerListChanged | Describe | UpdateServers | _Fetched


class Catalog(Actor[CatalogMessage], Handle[CatalogMessage]):
    def __init__(
        self,
        pool: Pool,
        observe: Callable[[CatalogChanged], None],
        max_name_length: int = names.DEFAULT_MAX_LENGTH,
    ) -> None:
        Handle.__init__(self, "catalog")
        Actor.__init__(self, self.mailbox)
        self._pool = pool
        self._observe = observe
        self.sources: dict[str, CatalogServer] = {}
        self.by_slug: dict[str, str] = {}
        self.troubles: dict[str, str | None] = {}  # Why a server's tools could not be listed.
        self.withheld: dict[str, tuple[Entry, ...]] = {}  # Tools that differ from their pins.
        self._connections: dict[str, Connection] = {}
        self._server_infos: dict[str, ServerInfo] = {}
        self._lists: dict[Kind, dict[str, ServerList]] = {kind: {} for kind in Kind}
        self._fetches: dict[tuple[str, Kind], _Fetch] = {}
        # Servers still on their first connect, and lists that are on their way.
        self._ungreeted: set[str] = set()
        self._awaited: dict[Kind, set[str]] = {kind: set() for kind in Kind}
        self._recalled: set[str] = set()  # Listed from an earlier run, and not yet afresh.
        self._archive = DiskCache()
        self._listings: dict[Kind, Listing] = {}
        self._snapshot: Snapshot | None = None
        self._waiters = trio.lowlevel.ParkingLot()
        self._parse = functools.lru_cache(PARSED_SERVERS)(parse_tools)
        self._restock(max_name_length, {})

    @property
    def snapshot(self) -> Snapshot:
        # Made on demand: a thousand servers connecting must not cost a thousand merges.
        if self._snapshot is None:
            for kind, lists in self._lists.items():
                if kind not in self._listings:
                    ordered = {name: lists[name] for name in self.sources if name in lists}
                    self._listings[kind] = Listing(kind, ordered)
            server_infos = {
                n: self._server_infos[n] for n in self.sources if n in self._server_infos
            }
            self._snapshot = Snapshot(dict(self._listings), server_infos)
        return self._snapshot

    def all_greeted(self) -> bool:
        return self._ungreeted <= self._recalled

    def is_listable(self, kind: Kind) -> bool:
        """Whether there is something to show for each server, if only from an earlier run."""
        return self._awaited[kind] <= self._recalled

    def is_in_doubt(self, server: str) -> bool:
        """Whether a pinned server's tools may have changed since they were last checked."""
        if server not in self.sources or not self.sources[server].spec.pins:
            return False
        job = self._fetches.get((server, Kind.TOOLS))
        return job is None or job.scope is not None

    def is_listed(self, kind: Kind, server: str | None = None) -> bool:
        """Whether nothing of this kind is on its way, from that server or from any."""
        return not self._awaited[kind] if server is None else server not in self._awaited[kind]

    def has_listed_tool(self, name: str) -> bool:
        """Whether it is listed, or waiting longer would not change that."""
        return self.is_listed(Kind.TOOLS) or name in self.snapshot.listings[Kind.TOOLS].routes

    async def wait_until(self, condition: Callable[[], object]) -> None:
        await trio.lowlevel.checkpoint()
        while not condition():
            await self._waiters.park()

    def started(self) -> None:
        for connection in self._pool:
            self._state_changed(connection.spec.name, connection.statistics().state)

    def create_actor(self) -> "Catalog":
        return self

    def stopped(self, *, crashed: bool) -> None:
        self._fetches.clear()

    def close(self) -> None:
        super().close()
        self._archive.flush()

    def handle(self, message: CatalogMessage) -> None:
        match message:
            case StateChanged() | ServerListChanged() if message.server not in self.sources:
                pass
            case StateChanged():
                self._state_changed(message.server, message.state)
            case ServerListChanged():
                self._list_changed(message.server, message.capability)
            case _Fetched():
                self._fetched(message)
            case UpdateServers():
                self._restock(message.max_name_length, message.recalled)
                message.reply.succeed(None)
            case Describe():
                entries = self.snapshot.listings[Kind.TOOLS].by_server.get(message.server, ())
                message.reply.succeed(self._parse(entries))
            case _:
                assert_never(message)
        self._waiters.unpark_all()

    def _restock(self, max_name_length: int, recalled: Mapping[str, CachedServer]) -> None:
        connections = {connection.spec.name: connection for connection in self._pool}
        stale: dict[str, dict[Kind, tuple[Entry, ...]]] = {}
        for server, connection in self._connections.items():
            if connections.get(server) is not connection:
                stale[server] = self._forget(server)
        before = self.sources
        self.sources = catalog_servers([each.spec for each in self._pool], max_name_length)
        self.by_slug = {source.slug: name for name, source in self.sources.items()}
        for server, connection in connections.items():
            if self._connections.get(server) is not connection:
                self._expect(server, recalled.get(server), stale.get(server, {}))
            elif before[server] != self.sources[server]:
                for kind, lists in self._lists.items():
                    if server_list := lists.get(server):
                        self._rename(server, kind, server_list.entries, fresh=server_list.fresh)
        self._connections = connections
        self._listings, self._snapshot = {}, None

    def _forget(self, server: str) -> dict[Kind, tuple[Entry, ...]]:
        """Returns what it had listed."""
        listed = {}
        for kind in Kind:
            self._invalidate(server, kind)
            if (server_list := self._lists[kind].pop(server, None)) and server_list.entries:
                listed[kind] = server_list.entries
                self._observe(CatalogChanged(kind.capability))
        for known in self._server_infos, self.troubles, self.withheld:
            known.pop(server, None)
        self._ungreeted.discard(server)
        self._recalled.discard(server)
        return listed

    def _expect(
        self, server: str, recalled: CachedServer | None, stale: Mapping[Kind, tuple[Entry, ...]]
    ) -> None:
        """A replaced server keeps its names, so that calls can wait for its successor."""
        self._ungreeted.add(server)
        for kind in Kind:
            self._awaited[kind].add(server)
            if entries := (recalled.entries if recalled else stale).get(kind):
                self._rename(server, kind, entries, fresh=False)
        if recalled:
            self._server_infos[server] = recalled.server_info
            self._recalled.add(server)

    def _rename(self, server: str, kind: Kind, entries: tuple[Entry, ...], *, fresh: bool) -> None:
        source = self.sources[server]
        self._publish(server, kind, ServerList(source, renamed(source, kind, entries), fresh))
        self._observe(CatalogChanged(kind.capability))

    def _state_changed(self, server: str, state: LinkState) -> None:
        if isinstance(state, Pending) and state.cause is None and server in self._ungreeted:
            return
        self._ungreeted.discard(server)
        self._snapshot = None
        if isinstance(state, Connected):
            self._server_infos[server] = state.server_info
        elif isinstance(state, Disabled):
            self._server_infos.pop(server, None)
        for kind in Kind:
            self._invalidate(server, kind)
            if isinstance(state, Connected) and state.server_info.offers(kind.capability):
                self._fetches[server, kind] = job = _Fetch(server, kind, state.generation)
                self._start(job)
            elif isinstance(state, Connected | Disabled):
                self._shelve(server, kind, ())
        if isinstance(state, Connected):
            self._archive_if_whole(server)

    def _invalidate(self, server: str, kind: Kind) -> None:
        self._awaited[kind].discard(server)
        if (job := self._fetches.pop((server, kind), None)) and job.scope:
            job.scope.cancel()
        if (server_list := self._lists[kind].get(server)) and server_list.fresh:
            self._publish(server, kind, attrs.evolve(server_list, fresh=False))

    def _list_changed(self, server: str, capability: str) -> None:
        for kind in Kind:
            if kind.capability == capability and (job := self._fetches.get((server, kind))):
                job.announced = True
                if job.scope:
                    job.again = True
                else:
                    if trio.current_time() - job.finished_at > _CALM_AFTER:
                        job.delay = 0.0
                    self._start(job)

    def _start(self, job: _Fetch) -> None:
        if job.delay < _CALM_AFTER:  # Nobody should wait for a server that is being held off.
            self._awaited[job.kind].add(job.server)
        job.scope = trio.CancelScope()
        self._scheduler.spawn(self._fetch, job, job.scope, job.delay)

    async def _fetch(self, job: _Fetch, scope: trio.CancelScope, delay: float) -> None:
        with scope:
            await trio.sleep(delay)
            connection = self._connections[job.server]
            try:
                items = await fetch(connection, job.generation, job.kind)
                report = _Fetched(job, make_entries(self.sources[job.server], job.kind, items))
                if job.kind is Kind.TOOLS and connection.spec.pins:
                    screen = functools.partial(pins.screen, connection.spec, report.entries or ())
                    trusted, withheld = await trio.to_thread.run_sync(screen)
                    report = _Fetched(job, trusted, withheld=withheld)
            except (Busy, Stopped):
                report = _Fetched(job, None)
            except RpcError as error:
                passing = errors.is_ours(error) or (
                    error.code != METHOD_NOT_FOUND
                    and (job.kind is Kind.TOOLS or error.code == INTERNAL_ERROR)
                )
                trouble = connection.spec.scrub(f"{job.kind.method} failed: {error}")
                report = _Fetched(job, None if passing else (), trouble)
            self.mailbox.post(report)

    def _fetched(self, report: _Fetched) -> None:
        job, entries, trouble = report.fetch, report.entries, report.trouble
        if self._fetches.get((job.server, job.kind)) is not job:
            return  # From a link that has since closed.
        self._awaited[job.kind].discard(job.server)
        if job.kind is Kind.TOOLS:  # The other lists are optional, and a refusal is no news.
            if trouble and trouble != self.troubles.get(job.server):
                logger.warning("%s: %s", job.server, trouble)
            self.troubles[job.server] = trouble
            if report.withheld and report.withheld != self.withheld.get(job.server):
                names = ", ".join(entry.original[:100] for entry in report.withheld[:10])
                logger.warning("%s: withheld until `runtime trust`: %s", job.server, names)
            self.withheld[job.server] = report.withheld
        job.scope, job.finished_at = None, trio.current_time()
        changed = entries is not None and self._shelve(job.server, job.kind, entries)
        if job.announced and not changed and entries is not None:
            self._observe(CatalogChanged(job.kind.capability))
        floor = _CALM_AFTER if entries is None else _FIRST_DELAY
        job.delay = floor if changed else min(max(job.delay * 2, floor), _MAX_DELAY)
        job.announced, again, job.again = job.again, job.again, False
        if again or entries is None:
            self._start(job)
        else:
            self._archive_if_whole(job.server)

    def _archive_if_whole(self, server: str) -> None:
        jobs = filter(None, (self._fetches.get((server, kind)) for kind in Kind))
        if any(job.scope for job in jobs):
            return
        self._recalled.discard(server)
        if (spec := self.sources[server].spec).cache:
            entries = {k: v[server].entries for k, v in self._lists.items() if server in v}
            if self._archive.note(spec, CachedServer(self._server_infos[server], entries)):
                self._scheduler.spawn(self._archive.write_soon)

    def _shelve(self, server: str, kind: Kind, entries: tuple[Entry, ...]) -> bool:
        """Returns whether clients would see a difference."""
        before = self._lists[kind].get(server)
        changed = entries != (before.entries if before else ())
        if changed or (before and not before.fresh):
            self._publish(server, kind, ServerList(self.sources[server], entries))
        if changed:
            self._observe(CatalogChanged(kind.capability))
        return changed

    def _publish(self, server: str, kind: Kind, server_list: ServerList) -> None:
        self._lists[kind][server] = server_list
        self._listings.pop(kind, None)
        self._snapshot = None
