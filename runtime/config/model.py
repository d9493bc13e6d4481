"""Every key of the config. A `float` is seconds, and a number of either kind must be positive."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, NewType, TypeVar, get_args

import attrs

from actors.approvals.settings import ApproverKind
from actors.overrides import FixedArgument
from actors.permissions import BUILTIN
from transports.cluster.url import StoreUrl
from transports.credentials import IdentityProvider, OAuthSettings

from .address import Address

T = TypeVar("T")

# Text that may also be written as a number or a boolean, as in `PORT = 8080`.
OneOrMore = NewType("OneOrMore", tuple[str, ...])  # A single text may stand for a list of it.
Text = NewType("Text", str)

# Anything that JSON can hold, or a date or time of TOML.
JsonValue = NewType("JsonValue", object)

# A path that a sandbox shows. Unlike others, it may not be empty.
ListedPath = NewType("ListedPath", Path)

# A key of the table of transports.
ServerType = NewType("ServerType", str)


def derived(default: T) -> T:
    """A field that the loader fills in, and that no file may set."""
    return attrs.field(default=default, repr=False, metadata={"derived": True})


def hidden(factory: Any) -> Any:
    """A field that may hold a secret."""
    return attrs.field(factory=factory, repr=False)


class Plugin(NamedTuple):
    plugin: str
    marketplace: str


@attrs.frozen
class ProjectEntry:
    """The entry of a server that runs once for each project. It is expanded anew for each."""

    written: "ServerConfig"  # Compared, so that a reload sees a change that only a project shows.
    expand: Callable[[Path], "ServerConfig"] = attrs.field(eq=False)  # It may read files.
    values: tuple[str | None, ...] = hidden(tuple)  # Of the secrets and variables that it names.


@attrs.frozen(kw_only=True)
class AnnotationsConfig:
    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


@attrs.frozen(kw_only=True)
class OverrideConfig:
    name: str | None = None
    description: str | None = None
    annotations: AnnotationsConfig = AnnotationsConfig()
    arguments: Mapping[str, JsonValue] = hidden(dict)  # As written.
    fixed: Mapping[str, FixedArgument] = derived({})  # The same, expanded.


@attrs.frozen(kw_only=True)
class SandboxConfig:
    read: tuple[ListedPath, ...] = ()
    write: tuple[ListedPath, ...] = ()
    hosts: tuple[str, ...] = hidden(tuple)
    # Before expansion, and so fit to be shown.
    written_hosts: tuple[str, ...] = attrs.field(
        default=(), eq=False, repr=False, metadata={"derived": True}
    )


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
    sandbox: SandboxConfig | None = None

    url: str = hidden(str)
    headers: Mapping[str, Text] = hidden(dict)
    headers_helper: str = hidden(str)
    oauth: OAuthSettings | None = None
    credentials: Literal["shared", "user"] = "shared"
    forward_headers: tuple[str, ...] = ()
    id: str = ""

    factory: str = ""

    prefix: str | None = None
    protocol: Literal["auto", "legacy", "modern"] = "auto"
    isolation: Literal["none", "shared", "client", "project"] = "shared"
    roots: tuple[str, ...] | None = None
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    connect_timeout: float = 30.0
    request_timeout: float = 60.0
    call_timeout: float | None = None
    plugin: Plugin | None = None
    lazy: bool = False
    idle_timeout: float | None = None
    pin: bool = False
    always_load: bool | tuple[str, ...] = False
    overrides: Mapping[str, OverrideConfig] = attrs.field(factory=dict)  # By the tool's own name.

    instance: object = derived(None)  # An in-process server that was given in code.
    in_project: ProjectEntry | None = derived(None)  # noqa: RUF009
    project: Path | None = derived(None)  # noqa: RUF009  # That for which it was expanded.

    problem: str | None = derived(None)  # Why this server, and it alone, cannot start.
    secrets: frozenset[str] = derived(frozenset())  # To be scrubbed from logs and errors.
    secret_names: tuple[str, ...] = derived(())  # The stored ones that it names, set or not.
    warnings: tuple[str, ...] = derived(())


@attrs.frozen(kw_only=True)
class EndpointConfig:
    http: Address | None = None
    public_url: str | None = None
    protocol: Literal["auto", "legacy"] = "auto"
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    mode: Literal["all", "search"] = "all"
    search_model: str | None = None
    schemas: Literal["original", "portable"] = "original"
    max_name_length: int = 50
    max_description_length: int = 2048
    max_result_chars: int | None = None
    recent_calls: bool = True
    scripts: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None


@attrs.frozen(kw_only=True)
class ClientConfig:
    token: str | None = attrs.field(default=None, repr=False)
    subject: str | None = None
    claims: Mapping[str, JsonValue] | None = None
    toolset: str | None = None
    servers: tuple[str, ...] | None = None
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class ToolsetConfig:
    servers: tuple[str, ...] | None = None
    tools: tuple[str, ...] | None = None
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    mode: Literal["all", "search"] | None = None  # None: as in [endpoint].
    schemas: Literal["original", "portable"] | None = None


@attrs.frozen(kw_only=True)
class PermissionsConfig:
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    default: Literal["allow", "ask", "deny"] = "allow"
    ask_timeout: float = 300.0
    approvers: tuple[ApproverKind, ...] = get_args(ApproverKind)


@attrs.frozen(kw_only=True)
class BuiltinConfig:
    root: Path = Path()
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    inherit_env: bool | tuple[str, ...] = False
    sandbox: SandboxConfig | None = None


@attrs.frozen(kw_only=True)
class ChannelsConfig:
    allow: tuple[Plugin, ...] = ()
    permission_relay: bool = False


@attrs.frozen(kw_only=True)
class AuditConfig:
    path: Path
    arguments: bool = False
    required: bool = False


@attrs.frozen(kw_only=True)
class AuthConfig:
    issuer: str
    audience: str = ""  # The loader makes it endpoint.public_url by default.
    jwks_url: str | None = None
    scopes: tuple[str, ...] = ()
    allow_id_tokens: bool = False
    provider_scopes: tuple[str, ...] | None = None  # None: the usual ones that it lists.
    client_id: str | None = None
    client_secret: str | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class RateLimitConfig:
    tools: tuple[str, ...] | None = None  # None: all.
    calls: int
    seconds: float
    per: Literal["principal", "all"] = "principal"


@attrs.frozen(kw_only=True)
class CallHookConfig:
    tool: str
    when: Literal["before", "after"]
    tools: tuple[str, ...] | None = None  # None: all.
    timeout: float = 10.0
    on_error: Literal["deny", "allow"] = "deny"


@attrs.frozen(kw_only=True)
class ClusterConfig:
    store: str = attrs.field(repr=False)
    secret: OneOrMore = attrs.field(repr=False)  # The first seals, and any opens.
    prefix: str = "mcp-runtime"
    pin_first_sight: bool = True

    @property
    def secrets(self) -> list[str]:
        return [*self.secret, *StoreUrl.parse(self.store).passwords]


@attrs.frozen(kw_only=True)
class LimitsConfig:
    local_connects: int = 3
    remote_connects: int = 20
    sessions: int = 2000
    session_timeout: float = 3600.0
    memory_mb: int = 512
    calls: int = 10_000
    calls_per_server: int = 2000
    tasks: int = 1000
    drain_timeout: float = 20.0
    scripts: int = 16
    script_timeout: float = 30.0
    script_memory_mb: int = 100
    script_calls: int = 100


@attrs.frozen(kw_only=True)
class Config:
    path: Path = attrs.field(factory=Path, metadata={"derived": True})
    env_file: Path | None = None
    endpoint: EndpointConfig = EndpointConfig()
    servers: Mapping[str, ServerConfig] = attrs.field(factory=dict)
    limits: LimitsConfig = LimitsConfig()
    rate_limits: tuple[RateLimitConfig, ...] = ()
    call_hooks: tuple[CallHookConfig, ...] = ()
    toolsets: Mapping[str, ToolsetConfig] = attrs.field(factory=dict)
    clients: Mapping[str, ClientConfig] = attrs.field(factory=dict)
    auth: AuthConfig | None = None
    xaa: IdentityProvider | None = None
    permissions: PermissionsConfig = PermissionsConfig()
    builtin: BuiltinConfig | None = None
    channels: ChannelsConfig = ChannelsConfig()
    audit: AuditConfig | None = None
    cluster: ClusterConfig | None = None
    http_toolset: str | None = derived(None)  # The only one that HTTP serves, from `--toolset`.
    read_at: float = derived(0.0)
    warnings: tuple[str, ...] = derived(())
    side_files: tuple[Path, ...] = derived(())  # Another client's settings that bear on its file.
    named_files: tuple[Path, ...] = derived(())  # Those of `${file:…}` and `${dotenv:…}`.
    # Those that the sections other than `[servers]` name, each with its value if it has one.
    stored_secrets: Mapping[str, str | None] = derived({})

    @property
    def server_names(self) -> list[str]:
        return [*([BUILTIN] if self.builtin else []), *self.servers]

    @property
    def has_search_mode(self) -> bool:
        return "search" in (self.endpoint.mode, *(each.mode for each in self.toolsets.values()))

    @property
    def env_files(self) -> set[Path]:
        return set(filter(None, [self.env_file, *(e.env_file for e in self.servers.values())]))

    @property
    def names_secrets(self) -> bool:
        return bool(self.stored_secrets) or any(e.secret_names for e in self.servers.values())

    @property
    def has_personal_servers(self) -> bool:
        return any(server.credentials == "user" for server in self.servers.values())

    @property
    def has_project_servers(self) -> bool:
        return any(server.in_project for server in self.servers.values())

    @property
    def secrets(self) -> set[str]:
        own = [client.token for client in self.clients.values()]
        own += self.stored_secrets.values()
        own += [self.auth.client_secret] if self.auth else []
        own += self.cluster.secrets if self.cluster else []
        own += [self.xaa.client_secret, self.xaa.id_token] if self.xaa else []
        return {*filter(None, own), *(s for each in self.servers.values() for s in each.secrets)}
