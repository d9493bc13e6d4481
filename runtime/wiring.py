"""The root of the tree: one runtime's actors, wired together under a supervisor."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import attrs

from actors.catalog import Catalog, Kind, make_sources, owner_by_prefix
from actors.connection import Pool, Report, ServerSpec, StateChanged, Windows
from actors.endpoint import Endpoint, EndpointSettings
from actors.kernel import background, supervise
from transports.stdio import open_warden

from .config import Config
from .logins import Logins
from .servers import make_spec


class Actors:
    def __init__(
        self,
        config: Config,
        specs: Iterable[ServerSpec],
        observe: Callable[[StateChanged], None],
    ) -> None:
        limits, endpoint = config.limits, config.endpoint
        self._observe = observe
        self.pool = Pool(Windows(limits.local_connects, limits.remote_connects), self._report)
        for spec in specs:
            self.pool.obtain(spec)
        self.catalog: Catalog = Catalog(
            self.pool, lambda change: self.endpoint.mailbox.post(change), endpoint.max_name_length
        )
        settings = EndpointSettings(
            modern=endpoint.protocol != "legacy",
            # A web page that rebinds its name to us has no token, so then any name will do.
            allowed_hosts=endpoint.allowed_hosts or (("*",) if config.clients else ()),
            allowed_origins=endpoint.allowed_origins,
            max_sessions=limits.sessions,
            session_timeout=limits.session_timeout,
            max_calls=limits.calls,
            tls=endpoint.tls_cert is not None,
            tokens={each.token: name for name, each in config.clients.items() if each.token},
            subjects={each.subject: name for name, each in config.clients.items() if each.subject},
            **(attrs.asdict(config.auth) if config.auth else {}),
        )
        self.endpoint: Endpoint = Endpoint(self.pool, self.catalog, settings)

    def _report(self, report: Report) -> None:
        self.catalog.mailbox.post(report)
        if isinstance(report, StateChanged):
            self._observe(report)

    async def listed(self) -> None:
        """Wait until every server has listed its tools, or failed."""
        await self.catalog.wait_until(lambda: self.catalog.is_listed(Kind.TOOLS))


@asynccontextmanager
async def open_actors(
    config: Config,
    *,
    observe: Callable[[StateChanged], None] = lambda change: None,
    only_for: str | None = None,
) -> AsyncIterator[Actors]:
    """`only_for` names a tool: servers that cannot be its owner are then left unstarted."""
    async with open_warden() as warden, background() as nursery:
        logins = Logins(nursery)
        specs = [make_spec(server, config, warden, logins) for server in config.servers.values()]
        sources = make_sources(specs, config.endpoint.max_name_length)
        if only_for and (owner := owner_by_prefix(sources, only_for)):
            specs = [s if s.name == owner else attrs.evolve(s, disabled=True) for s in specs]
        actors = Actors(config, specs, observe)
        nursery.start_soon(logins.watch, actors.pool)
        async with supervise([actors.catalog], list(actors.pool), [actors.endpoint]):
            yield actors
