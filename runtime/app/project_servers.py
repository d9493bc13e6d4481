"""A server with project isolation: its entry, credentials, roots and arguments in each project."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import attrs
import trio

from actors.connection import LinkOwner, Project
from actors.endpoint import Launch
from actors.overrides import FixedArgument
from actors.scrubbing import Secrets
from runtime.config import Config, ServerConfig
from transports import paths
from transports.link import Dial, Link, Unreachable
from transports.remote import Credentials

from .credentials import ServerCredentials
from .secrets import add_secrets, token_collector


class _InProject(NamedTuple):
    entry: ServerConfig
    dial: Dial
    secrets: Secrets  # They are scrubbed for as long as this is kept.


class ProjectServers:
    def __init__(
        self,
        server: ServerConfig,
        config: Config,
        credentials: ServerCredentials,
        secrets: Secrets,
        make_dial: Callable[..., Dial],
    ) -> None:
        assert server.in_project
        self._server = server
        self._expand = server.in_project.expand
        self._credentials = credentials
        self._shared_credentials = credentials.shared(server, config, token_collector(secrets))
        self._secrets = secrets
        self._make_dial = make_dial
        self._known: WeakKeyDictionary[LinkOwner, _InProject] = WeakKeyDictionary()

    @asynccontextmanager
    async def open_link(self, project: LinkOwner | None) -> AsyncIterator[Link]:
        """The entry is expanded for each link, so a restart reads the project's files again."""
        assert isinstance(project, Project)
        async with (await self._expanded_for(project)).dial() as link:
            yield link

    def roots(self, project: Project) -> tuple[str, ...]:
        return self._known[project].entry.roots or ()

    async def fixed_arguments(self, project: Project, tool: str) -> Mapping[str, FixedArgument]:
        """Raises Unreachable."""
        known = self._known.get(project) or await self._expanded_for(project)
        return override.fixed if (override := known.entry.overrides.get(tool)) else {}

    async def _expanded_for(self, project: Project) -> _InProject:
        entry = await trio.to_thread.run_sync(self._expand, project.folder, abandon_on_cancel=True)
        if entry.cwd == project.folder and not await _exists(project.folder):
            raise Unreachable(f"the project {project.folder} is gone; restore it, or open another")
        if entry.problem:
            raise Unreachable(entry.problem)
        if (known := self._known.get(project)) is None or known.entry != entry:
            secrets = add_secrets(self._secrets, entry.secrets - self._server.secrets)
            dial = self._make_dial(entry, credentials=self._credentials_for(entry))
            known = self._known[project] = _InProject(entry, dial, secrets)
        return known

    def _credentials_for(self, entry: ServerConfig) -> Credentials | None:
        # A helper runs beside the config, where the project cannot put a program of its own.
        beside_config = attrs.evolve(entry, cwd=self._server.cwd)
        if own := self._credentials.for_one_owner(beside_config, token_collector(self._secrets)):
            return own
        # The name of a folder must not choose the host that gets a login's token.
        is_same_host = urlsplit(entry.url)[:2] == urlsplit(self._server.url)[:2]
        return self._shared_credentials if is_same_host else None


async def _exists(folder: Path) -> bool:
    return await trio.to_thread.run_sync(os.path.isdir, folder, abandon_on_cancel=True)


def launched_in(folder: Path) -> Launch:
    """Desktop apps start their servers in a folder of the system, which is nobody's project."""
    try:
        os.stat(real := paths.resolved(folder))
    except OSError:  # It was removed.
        return Launch(takes_roots=True)
    return Launch(None if paths.is_system_folder(real) else real, takes_roots=True)


def in_one_project(config: Config, folder: Path) -> Config:
    """Returns a config whose servers with project isolation all run in this folder. Blocks."""
    servers = {
        name: server.in_project.expand(folder) if server.in_project else server
        for name, server in config.servers.items()
    }
    return attrs.evolve(config, servers=servers)
