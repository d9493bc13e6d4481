"""Every key of the config. A `float` is seconds, and a number of either kind must be positive."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NewType, TypeVar

import attrs

from .address import Address

T = TypeVar("T")

# Text that may also be written as a number or a boolean, as in `PORT = 8080`.
Text = NewType("Text", str)

ServerType = Literal["stdio", "http", "sse", "ws", "sse-ide", "ws-ide", "sdk"]


def derived(default: T) -> T:
    """A field that the loader fills in, and that no file may set."""
    return attrs.field(default=default, repr=False, metadata={"derived": True})


def hidden(factory: Any) -> Any:
    """A field that may hold a secret."""
    return attrs.field(factory=factory, repr=False)


@attrs.frozen(kw_only=True)
class ServerConfig:
    name: str = derived("")
    type: ServerType | None = None  # Stays None for a `url` that may be http or sse.
    disabled: bool = False

    command: str = ""
    args: tuple[Text, ...] = hidden(tuple)
    env: Mapping[str, Text] = hidden(dict)
    env_file: Path | None = None
    inherit_env: bool | tuple[str, ...] = False
    cwd: Path | None = None

    url: str = hidden(str)
    headers: Mapping[str, Text] = hidden(dict)

    factory: str = ""

    prefix: str | None = None
    protocol: Literal["auto", "legacy", "modern"] = "auto"
    isolation: Literal["shared", "client"] = "shared"
    roots: tuple[str, ...] | None = None
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    connect_timeout: float = 30.0
    request_timeout: float = 60.0
    call_timeout: float | None = None

    problem: str | None = derived(None)  # Why this server, and it alone, cannot start.
    secrets: frozenset[str] = derived(frozenset())  # To be scrubbed from logs and errors.


@attrs.frozen(kw_only=True)
class EndpointConfig:
    http: Address | None = None
    protocol: Literal["auto", "legacy"] = "auto"
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    max_name_length: int = 50


@attrs.frozen(kw_only=True)
class LimitsConfig:
    local_connects: int = 3
    remote_connects: int = 20
    sessions: int = 2000
    session_timeout: float = 3600.0
    calls: int = 10_000
    calls_per_server: int = 2000


@attrs.frozen(kw_only=True)
class Config:
    path: Path = attrs.field(factory=Path, metadata={"derived": True})
    endpoint: EndpointConfig = EndpointConfig()
    servers: Mapping[str, ServerConfig] = attrs.field(factory=dict)
    limits: LimitsConfig = LimitsConfig()
    warnings: tuple[str, ...] = derived(())
