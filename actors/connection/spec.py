"""The spec of a server: all that the actors need to know of it. Defaults are in the config."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeAlias

import attrs

from actors.overrides import FixedArgument
from actors.principal import Principal
from actors.scrubbing import scrub
from transports.link import Link
from transports.protocol import Era
from transports.store import Replaceable

from .messages import LinkOwner, Project, Recipient

# Opens a new link for this owner or, with None, one that all clients share.
OpenLink: TypeAlias = Callable[[LinkOwner | None], AbstractAsyncContextManager[Link]]
# Gives the fixed arguments of a tool in one project. Raises Unreachable.
ProjectArguments: TypeAlias = Callable[[Project, str], Awaitable[Mapping[str, FixedArgument]]]


@attrs.frozen(kw_only=True)
class ServerSpec:
    name: str
    open_link: OpenLink = attrs.field(eq=False, repr=False)
    # What `open_link` was made from. Two specs are the same server only if this is equal too.
    origin: object = attrs.field(repr=False)
    remote: bool
    disabled: bool
    era: Era | None  # None: find out.
    both_eras: bool  # Whether a modern server may serve legacy clients on a second link.
    isolated: bool  # Whether each client gets a link of its own.
    # Set if each project gets a link of its own. It gives the roots of one whose link has opened.
    project_roots: Callable[[Project], tuple[str, ...]] | None = attrs.field(eq=False, repr=False)
    project_arguments: ProjectArguments | None = attrs.field(eq=False, repr=False)  # Likewise.
    # Set if each person gets links of their own. It gives the page where one can connect, if any.
    connect_url: Callable[[Principal], str | None] | None = attrs.field(eq=False, repr=False)
    class_links: bool  # Whether each class of clients gets a legacy link of its own.
    channel: bool  # Whether it may push messages to clients.
    forward_headers: tuple[str, ...]  # In lower case.
    prefix: str | None
    include_tools: tuple[str, ...] | None
    exclude_tools: tuple[str, ...]
    roots: tuple[str, ...] | None
    connect_timeout: float
    request_timeout: float
    call_timeout: float | None
    lazy: bool
    idle_timeout: float | None
    always_load: tuple[str, ...]
    pins: Replaceable | None  # If it is pinned.
    cache: tuple[Path, str] | None = attrs.field(eq=False)  # The file of its lists, and its key.
    # Tokens join these as they are fetched.
    secrets: Iterable[str] = attrs.field(eq=False, repr=False)
    instance: str = attrs.field(default="", eq=False)  # The id of the runtime that connects to it.
    # With no `roots`, a host program may answer for them. It stands for the user, as a config does.
    roots_from: Recipient | None = attrs.field(default=None, eq=False)
    # The era that an earlier run found. With it, a lazy server need not start.
    cached_era: Era | None = attrs.field(default=None, eq=False)

    @property
    def per_project(self) -> bool:
        return self.project_roots is not None

    @property
    def per_person(self) -> bool:
        return self.connect_url is not None

    def scrub(self, text: str) -> str:
        return scrub(text, self.secrets)
