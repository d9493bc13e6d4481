"""The wiring: one runtime's actors, who reports to whom, and how a config is applied to them."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, assert_never

import attrs
import trio

from actors.approvals import Approvals, ConfigureApprovals
from actors.audit import AuditLog, ConfigureAudit, open_log
from actors.catalog import (
    Catalog,
    CatalogChanged,
    Kind,
    Listing,
    PersonCatalog,
    Presentation,
    UpdateServers,
    disk_cache,
)
from actors.connection import (
    ChannelNotification,
    Connection,
    ConnectLimits,
    EnsureConnected,
    OtherLinkChanged,
    PersonReport,
    Pool,
    Recipient,
    Report,
    ServerListChanged,
    ServerSpec,
    StateChanged,
    SubscriptionsLost,
)
from actors.endpoint import Endpoint, EndpointSettings, Reconfigure, View
from actors.endpoint.sessions.files import SessionFiles, open_session_files
from actors.endpoint.settings import CallHook
from actors.kernel import Stopped, background, supervise
from actors.principal import LOCAL
from actors.quotas import Quotas
from actors.search.actor import SemanticSearch
from actors.search.messages import UseModel
from runtime import logs
from runtime.config import Config, ConfigError
from runtime.errors import Error
from transports.cluster.interface import StoreUnavailable
from transports.credentials.bearers import import_sdk
from transports.jsonrpc import RpcError, members, read
from transports.protocol import CHANNEL
from transports.stdio import Launcher, open_launcher

from .cluster import open_cluster
from .company_sign_in import CompanySignIn
from .connection_urls import PATH as CONNECTIONS
from .connections import Connections
from .credentials import ServerCredentials
from .events import ChannelMessage, Events, ListChanged, ServerChanged
from .project_servers import in_one_project, launched_in
from .secrets import all_secrets, history_secrets
from .server_specs import ServerSpecs
from .settings import (
    approval_settings,
    audit_settings,
    catalog_settings,
    connect_limits,
    endpoint_settings,
    own_folder,
    quota_settings,
    search_model,
)
from .shared_state import SharedState
from .status import ServerStatus, describe, statuses
from .traces import TracerFor, open_traces

if TYPE_CHECKING:
    from transports.cluster.cluster import Cluster

# Which servers are listed from the disk cache until they connect.
UseCache: TypeAlias = Literal["all", "lazy", "none"]


class PartlyApplied(Error):
    """An actor crashed while it took a new config."""


class Actors:
    """The handles of the actors. They have no servers until the first config is applied."""

    def __init__(
        self,
        config: Config,
        specs: ServerSpecs,
        launcher: Launcher,
        use_cache: UseCache,
        observe: Callable[[StateChanged], None],
        keeps_calls: bool,
        sole_project: Path | None,
        sign_in: CompanySignIn,
        tracer_for: TracerFor,
        cluster: "Cluster | None",
        session_files: SessionFiles,
        own_hooks: tuple[CallHook, ...],
    ) -> None:
        self.config = config
        self._own_hooks = own_hooks
        self.cluster = cluster
        self._keys = cluster.keys if cluster else session_files.keys
        self._shared_store = cluster.store if cluster else None
        self.sign_in = sign_in
        self._keeps_calls = keeps_calls
        self._tracer_for = tracer_for
        # Found once, so that a program which changes its folder does not move its servers.
        self._sole_project = sole_project and launched_in(sole_project)
        self._specs = specs
        self.refusals = specs.refusals
        self._use_cache = use_cache
        self._observe = observe
        self._applying = trio.Lock()
        self._connect_limits = ConnectLimits(**connect_limits(config))
        self.quotas = Quotas(quota_settings(config))
        self.events = Events()
        self.pool = Pool(self._connect_limits, self.quotas, self._connection_reported)
        self.catalog = Catalog(self.pool, self._catalog_changed)
        self.search = SemanticSearch(self.catalog, launcher)
        self.approvals = Approvals(self.pool, approval_settings(config, self._shared_store))
        self.audit_log = AuditLog()
        self.endpoint = Endpoint(
            self._endpoint_settings(config),
            pool=self.pool,
            quotas=self.quotas,
            catalog=self.catalog,
            search=self.search,
            approvals=self.approvals,
            audit_log=self.audit_log,
            launcher=launcher,
            session_files=session_files,
        )

    async def apply(self, config: Config) -> None:
        """Apply a config. Raises ConfigError if nothing has changed, or else PartlyApplied."""
        async with self._applying:
            await trio.to_thread.run_sync(_check_audit_log, config)
            if config.has_personal_servers:
                await import_sdk()
            if self._sole_project and config.has_project_servers:
                folder = self._sole_project.folder or self.endpoint.settings.default_project
                config = await trio.to_thread.run_sync(in_one_project, config, folder)
            self.sign_in.server = await self.sign_in.prepare(config)
            with trio.CancelScope(shield=True):
                await self._apply(config)

    def statuses(self) -> list[ServerStatus]:
        kept = self.refusals
        return [
            attrs.evolve(each, refused_hosts=kept[each.name].reports) if each.name in kept else each
            for each in statuses(self.pool, self.catalog)
        ]

    async def local_tools(self, toolset: str | None = None) -> Listing:
        """Wait until each server has listed or failed. Return the tools that a model may see."""
        async with trio.open_nursery() as nursery:
            for connection in self.pool:
                if connection.spec.per_person:
                    nursery.start_soon(_open_local_users_link, connection)
        await self.catalog.flush()
        own = PersonCatalog(self.catalog, LOCAL)
        await self.catalog.wait_until(lambda _: own.snapshot.is_listed(Kind.TOOLS))
        view = View(own, self.endpoint.settings.policy_of(LOCAL.name, toolset))
        return view.tools(Presentation())

    async def _apply(self, config: Config) -> None:
        logs.hide(all_secrets(config))
        specs = self._specs.for_config(config)
        new = [spec for spec in specs if not self.pool.would_keep(spec)]
        cached = await self._load_cached(new, config)
        eras = {name: each.server_info.era for name, each in cached.items()}
        settings = self._endpoint_settings(config)
        # From here to the last message nothing waits, so no call meets half of a config.
        self.config = config
        self._connect_limits.update(**connect_limits(config))
        self.quotas.update(quota_settings(config))
        specs = [attrs.evolve(spec, cached_era=eras.get(spec.name)) for spec in specs]
        self.pool.update(specs, config.limits.drain_timeout)
        self.search.mailbox.post(UseModel(search_model(config)))
        self.approvals.mailbox.post(
            ConfigureApprovals(approval_settings(config, self._shared_store))
        )
        self.audit_log.mailbox.post(ConfigureAudit(audit_settings(config)))
        update = partial(UpdateServers, catalog_settings(config), cached)
        replies = {
            "catalog": self.catalog.mailbox.tell(update),
            "endpoint": self.endpoint.mailbox.tell(partial(Reconfigure, settings)),
        }
        for actor, reply in replies.items():
            try:
                await reply.wait()
            except Stopped:
                raise PartlyApplied(
                    f"The config was applied only in part, because the {actor} failed on it. "
                    "See the log, and save the config again or restart the runtime."
                ) from None

    def _endpoint_settings(self, config: Config) -> EndpointSettings:
        specs = self._specs
        settings = endpoint_settings(config, specs.workspace(config), specs.instance, self._keys)
        settings = attrs.evolve(
            settings,
            sign_in=self.sign_in.server,
            tracer=self._tracer_for(config),
            cluster=self.cluster,
            hooks=settings.hooks + self._own_hooks,
        )
        if self._keeps_calls and config.endpoint.recent_calls:
            return attrs.evolve(settings, history_secrets=history_secrets(config))
        return settings

    async def _load_cached(
        self, specs: list[ServerSpec], config: Config
    ) -> dict[str, disk_cache.CachedServer]:
        use, length = self._use_cache, config.endpoint.max_description_length
        wanted = [spec for spec in specs if use == "all" or (use == "lazy" and spec.lazy)]
        pinned: dict[str, bytes | None] = {}
        for spec in wanted:
            if spec.pins:
                with suppress(StoreUnavailable):  # Its snapshot is then not trusted.
                    pinned[spec.name] = await spec.pins.get()

        def load() -> dict[str, disk_cache.CachedServer]:
            found = {
                each.name: disk_cache.load(each, length, pinned.get(each.name)) for each in wanted
            }
            return {name: cached for name, cached in found.items() if cached}

        return await trio.to_thread.run_sync(load)

    def _catalog_changed(self, change: CatalogChanged) -> None:
        self.endpoint.mailbox.post(change)
        self.events.publish(ListChanged(change.capability))

    def _connection_reported(self, report: Report) -> None:
        match report:
            case StateChanged():
                self.catalog.mailbox.post(report)
                self.approvals.mailbox.post(report)
                self.events.publish(ServerChanged(describe(report.server, report.state)))
                self._observe(report)
            case ServerListChanged() | OtherLinkChanged() | PersonReport():
                self.catalog.mailbox.post(report)
            case SubscriptionsLost():
                self.endpoint.mailbox.post(report)
            case ChannelNotification() if report.notification.method == f"notifications/{CHANNEL}":
                self._channel_pushed(report)
            case ChannelNotification():
                self.approvals.mailbox.post(report)
            case _:
                assert_never(report)

    def _channel_pushed(self, report: ChannelNotification) -> None:
        params = report.notification.params
        if (content := read(params, "content", str)) is not None:
            meta = members(params, "meta")
            texts = {key: text for key in meta if (text := read(meta, key, str)) is not None}
            self.endpoint.mailbox.post(report)
            self.events.publish(ChannelMessage(report.server, content, texts))


async def _open_local_users_link(connection: Connection) -> None:
    with suppress(RpcError, Stopped):  # The connect tool or the log then tells of it.
        await connection.mailbox.ask(partial(EnsureConnected, principal=LOCAL))
    await connection.flush()  # The link's new state is reported just after the reply.


def _check_audit_log(config: Config) -> None:
    if config.audit:
        try:
            config.audit.path.parent.mkdir(parents=True, exist_ok=True)
            os.close(open_log(config.audit.path))
        except OSError as error:
            problem = f"audit.path: {config.audit.path} cannot be written: {error.strerror}"
            raise ConfigError(config.path, problem) from None


@asynccontextmanager
async def open_actors(
    config: Config,
    *,
    use_cache: UseCache = "lazy",
    observe: Callable[[StateChanged], None] = lambda change: None,
    roots_from: Recipient | None = None,
    keeps_calls: bool = False,
    sole_project: Path | None = None,
    searches: bool = True,
    serves_http: bool = False,
    own_hooks: tuple[CallHook, ...] = (),
) -> AsyncIterator[Actors]:
    """Run the actors under a supervisor. The first config is applied just as a reload is.

    With a `sole_project`, servers with project isolation run there, and start like any other.
    A command that never `searches` is spared the search model. Only one that `serves_http` saves
    its sessions. `own_hooks` run after those of any config.
    """
    saves_sessions = serves_http and not config.cluster
    sessions_folder = own_folder("sessions", config.path) if saves_sessions else None
    if not searches:
        config = attrs.evolve(config, endpoint=attrs.evolve(config.endpoint, search_model=None))
    async with (
        open_traces() as tracer_for,
        open_cluster(config) as cluster,
        open_session_files(sessions_folder) as session_files,
        open_launcher() as launcher,
        background() as nursery,
    ):
        shared = SharedState(cluster, config) if cluster else None
        sign_in = CompanySignIn(shared)
        credentials = ServerCredentials(nursery, launcher, sign_in, shared)
        specs = ServerSpecs(launcher, credentials, roots_from, shared)
        actors = Actors(
            config,
            specs,
            launcher,
            use_cache,
            observe,
            keeps_calls,
            sole_project,
            sign_in,
            tracer_for,
            cluster,
            session_files,
            own_hooks,
        )
        connections = Connections(
            credentials, actors.pool, actors.catalog, actors.endpoint, lambda: actors.config, shared
        )
        sign_in.pages[CONNECTIONS] = connections.visit
        nursery.start_soon(credentials.watch, actors.pool)
        try:
            async with supervise(
                [actors.catalog, actors.approvals, actors.audit_log],
                [actors.pool, actors.search],
                [actors.endpoint],
            ):
                await actors.apply(config)
                if shared:
                    shared.changes.keep_in_sync(
                        partial(shared.sync_pins, actors.pool, actors.catalog)
                    )
                    nursery.start_soon(shared.changes.follow)
                yield actors
        finally:
            actors.events.close()
            with suppress(OSError):
                os.rmdir(specs.job_folder)
