"""The config's settings for signing in to a server."""

import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Literal

import attrs

from ..store import FileStore, Store

Grant = Literal["authorization_code", "client_credentials", "token_exchange"]
# Returns a current token by which the identity provider knows a user.
SubjectToken = Callable[[], Awaitable[str]]


@attrs.frozen(kw_only=True)
class OAuthSettings:
    grant: Grant = "authorization_code"
    xaa: bool = False
    client_id: str | None = None
    client_secret: str | None = attrs.field(default=None, repr=False)
    private_key_file: Path | None = None
    client_metadata_url: str | None = None
    callback_port: int | None = None
    scopes: tuple[str, ...] | None = None
    issuer: str | None = None
    auth_server_metadata_url: str | None = None
    redirect_uri: str | None = None
    resource: str | Literal[False] | None = None  # False omits the parameter.
    extra_params: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    assume_pkce: bool = False

    @property
    def unattended(self) -> bool:
        """Whether tokens come without a visit to the server's own sign-in page."""
        return self.xaa or self.grant != "authorization_code"


@attrs.frozen(kw_only=True)
class IdentityProvider:
    issuer: str
    client_id: str
    client_secret: str | None = attrs.field(default=None, repr=False)
    callback_port: int | None = None
    id_token: str | None = attrs.field(default=None, repr=False)


def _as_http(url: str) -> str:
    return re.sub(r"(?i)^ws", "http", url)


@attrs.frozen
class ProtectedResource:
    """A server that may want OAuth, and the account under which its tokens are stored."""

    url: str = attrs.field(repr=False, converter=_as_http)
    oauth: OAuthSettings = OAuthSettings()
    provider: IdentityProvider | None = None
    login_command: str = ""
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False, hash=False)
    account: str | None = None  # The entry's name. None is the login of the URL itself.
    config: str = ""  # The path of the entry's config. Replicas have one config, wherever it lies.
    for_people: bool = False  # Whether its tokens are those of people from `[auth]`.
    entries_with_url: Callable[[], list[str]] = attrs.field(default=list, repr=False)
    shared_store: Store | None = attrs.field(default=None, repr=False)  # That of the replicas.

    @property
    def store(self) -> Store:
        """Where the records of its login are."""
        return self.shared_store or FileStore()
