"""The root of the tree: one runtime's actors, wired together under a supervisor."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Literal, TypeAlias

import attrs
import trio

from actors.approvals import Approvals, ConfigureApprovals
from actors.audit import AuditLog, ConfigureAudit, open_log
from actors.catalog import Catalog, CatalogChanged, Kind, UpdateServers, disk_cache
from actors.connection import (
    ChannelNotification,
    ConnectionLimits,
    Pool,
    Recipient,
    Report,
    ServerSpec,
    StateChanged,
    SubscriptionsLost,
)
from actors.endpoint import Endpoint, EndpointSettings, Reconfigure
from actors.kernel import background, supervise
from runtime import logs
from runtime.config import Config, ConfigError
from transports.jsonrpc import members, read
from transports.protocol import CHANNEL
from transports.stdio import open_launcher

from .credentials import ServerCredentials
from .events import ChannelMessage, Events, ListChanged, ServerChanged
from .server_specs import ServerSpecs
from .settings import approval_settings, audit_settings, endpoint_settings
from .status import ServerStatus, describe, statuses

# Whose stored snapshots stand in for them until they connect.
Recall: TypeAlias = Literal["all", "lazy", "none"]


class Actors:
    """They start empty. The first config is applied just as a reload is."""

    config: Config

    def __init__(
        self,
        config: Config,
        roster: ServerSpecs,
        recall: Recall,
        observe: Callable[[StateChanged], None],
    ) -> None:
        self._roster = roster
        self._recall = recall
        self._observe = observe
        self._applying = trio.Lock()
        self.events = Events()
        self._limits = ConnectionLimits(local_connects=1, remote_connects=1, calls_per_server=1)
        self.pool = Pool(self._limits, self._report)
        self.catalog = Catalog(self.pool, self._changed)
        self.approvals = Approvals(self.pool, approval_settings(config))
        self.audit_log = AuditLog()
        self.endpoint = Endpoint(
            self.pool, self.catalog, self.approvals, self.audit_log, EndpointSettings()
        )

    async def apply(self, config: Config) -> None:
        """All of it or, with a ConfigError, none."""
        async with self._applying:
            await trio.to_thread.run_sync(_check_audit_log, config)
            with trio.CancelScope(shield=True):
                await self._apply(config)

    async def _apply(self, config: Config) -> None:
        logs.hide(config.secrets)
        specs = self._roster.specs(config)
        new = [spec for spec in specs if not self.pool.would_keep(spec)]
        recalled = await trio.to_thread.run_sync(self._recall_offers, new)
        settings = endpoint_settings(config, self._roster.workspace(config))
        # From here to the last post nothing waits, so no call meets half of a config.
        self.config = config
        self._limits.update(
            local_connects=config.limits.local_connects,
            remote_connects=config.limits.remote_connects,
            calls_per_server=config.limits.calls_per_server,
        )
        self.pool.update(
            attrs.evolve(spec, cached_era=recalled[spec.name].server_info.era)
            if spec.name in recalled
            else spec
            for spec in specs
        )
        self.approvals.mailbox.post(ConfigureApprovals(approval_settings(config)))
        self.audit_log.mailbox.post(ConfigureAudit(audit_settings(config)))
        restocked = self.catalog.mailbox.tell(
            partial(UpdateServers, config.endpoint.max_name_length, recalled)
        )
        await self.endpoint.mailbox.tell(partial(Reconfigure, settings)).wait()
        await restocked.wait()

    def _recall_offers(self, specs: list[ServerSpec]) -> dict[str, disk_cache.CachedServer]:
        wanted = [s for s in specs if self._recall == "all" or (self._recall == "lazy" and s.lazy)]
        return {spec.name: offer for spec in wanted if (offer := disk_cache.load(spec))}

    def statuses(self) -> list[ServerStatus]:
        return statuses(self.pool, self.catalog)

    async def listed(self) -> None:
        """Wait until every server has listed its tools, or failed."""
        await self.catalog.wait_until(lambda snapshot: snapshot.is_listed(Kind.TOOLS))

    def _changed(self, change: CatalogChanged) -> None:
        self.endpoint.mailbox.post(change)
        self.events.publish(ListChanged(change.capability))

    def _report(self, report: Report) -> None:
        if isinstance(report, ChannelNotification):
            return self._pushed(report)
        if isinstance(report, SubscriptionsLost):
            return
        self.catalog.mailbox.post(report)
        if isinstance(report, StateChanged):
            self.approvals.mailbox.post(report)
            self.events.publish(ServerChanged(describe(report.server, report.state)))
            self._observe(report)

    def _pushed(self, pushed: ChannelNotification) -> None:
        params = pushed.notification.params
        if pushed.notification.method != f"notifications/{CHANNEL}":
            self.approvals.mailbox.post(pushed)
        elif (content := read(params, "content", str)) is not None:
            meta = members(params, "meta")
            texts = {key: text for key in meta if (text := read(meta, key, str)) is not None}
            self.endpoint.mailbox.post(pushed)
            self.events.publish(ChannelMessage(pushed.server, content, texts))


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
    recall: Recall = "lazy",
    observe: Callable[[StateChanged], None] = lambda change: None,
    roots_from: Recipient | None = None,
) -> AsyncIterator[Actors]:
    async with open_launcher() as launcher, background() as nursery:
        logins = ServerCredentials(nursery)
        roster = ServerSpecs(launcher, logins, roots_from)
        actors = Actors(config, roster, recall, observe)
        nursery.start_soon(logins.watch, actors.pool)
        try:
            async with supervise(
                [actors.catalog, actors.approvals, actors.audit_log],
                [actors.pool],
                [actors.endpoint],
            ):
                await actors.apply(config)
                yield actors
        finally:
            actors.events.close()
            with suppress(OSError):
                os.rmdir(roster.spool)
