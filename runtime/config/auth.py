"""Validation of the authentication sections: `oauth`, `[xaa]`, `[clients]` and `[auth]`."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote, urlsplit

import attrs

from transports.credentials import OAuthSettings
from transports.table import TRANSPORTS

from .address import Address
from .expansion import Expander
from .model import Config, ServerConfig

MIN_TOKEN_LENGTH: Final = 16
NEEDS_AUTHENTICATION: Final = (
    "beyond loopback the endpoint needs authentication; add [clients.NAME] with a token"
)
# The parameters that `extra_params` may not set, each with the key of `oauth` that does, if any.
_OWN_PARAMETERS: Final = {
    "client_id": "client_id",
    "client_secret": "client_secret",
    "grant_type": "grant",
    "redirect_uri": "redirect_uri",
    "resource": "resource",
    "scope": "scopes",
} | dict.fromkeys(["code_challenge", "code_challenge_method", "response_type", "state"], "")
# Parsers would disagree about a URI that holds one of these.
_AMBIGUOUS = re.compile(r"[^!-~]|[#\\]|//[^/]*@|/\.\.?(?:[/?]|$)")


def expanded(section: Any, expand: Expander) -> Any:
    """Returns a section with the variables in its texts and paths expanded. Raises Unresolved."""
    changes: dict[str, object] = {}
    for name, value in attrs.asdict(section, recurse=False).items():
        if isinstance(value, str):
            changes[name] = expand.text(value).strip()
        elif isinstance(value, Path):
            changes[name] = expand.path(value)
        elif name == "scopes" and value:
            changes[name] = tuple(map(expand.text, value))
        elif name == "extra_params":
            changes[name] = {key: expand.text(text) for key, text in value.items()}
    return attrs.evolve(section, **changes)


def mistakes_in(config: Config) -> Iterator[str]:
    yield from _client_mistakes(config)
    endpoint = config.endpoint
    if endpoint.http and not endpoint.http.is_loopback and not config.clients:
        yield f"endpoint.http: {NEEDS_AUTHENTICATION}"
    if endpoint.tls_key and not endpoint.tls_cert:
        yield "endpoint.tls_key: give `tls_cert` too"
    for where, url in (
        ("auth.issuer", config.auth.issuer if config.auth else None),
        ("auth.jwks_url", config.auth.jwks_url if config.auth else None),
        ("xaa.issuer", config.xaa.issuer if config.xaa else None),
    ):
        if url is not None and not _is_https_or_loopback(url):
            yield f"{where}: expected an https URL"
    if config.xaa and (config.xaa.callback_port or 0) > 65535:
        yield "xaa.callback_port: expected a port, up to 65535"
    for name, server in config.servers.items():
        if not server.problem:
            yield from (f"servers.{name}.oauth{each}" for each in _oauth_mistakes(server, config))


def _client_mistakes(config: Config) -> Iterator[str]:
    uses = Counter((client.token, client.subject) for client in config.clients.values())
    for name, client in config.clients.items():
        where = f"clients.{name}"
        if not name.strip():
            yield "clients: each client needs a name"
        if (client.token is None) == (not client.subject):
            yield f"{where}: give either `token` or `subject`"
        elif uses[client.token, client.subject] > 1:
            yield f"{where}: another client has the same token or subject"
        if client.token is not None and not re.fullmatch(
            rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", client.token
        ):
            yield (
                f"{where}.token: needs {MIN_TOKEN_LENGTH} or more ASCII characters, and no spaces; "
                "`openssl rand -hex 32` makes a good one"
            )
        if client.subject and not config.auth:
            yield f"{where}.subject: add [auth] with the issuer and audience of the tokens"
        for server in client.servers or ():
            if server not in config.server_names:
                yield f"{where}.servers: no server is named `{server}`"
    if config.auth and not any(client.subject for client in config.clients.values()):
        yield 'auth: no client has a `subject`; subject = "*" admits all of the issuer'


def _oauth_mistakes(server: ServerConfig, config: Config) -> Iterator[str]:
    if not (oauth := server.oauth):
        return
    if not TRANSPORTS[server.type].oauth:
        yield ": only an http, sse or ws server can use it"
    if oauth.xaa and not config.xaa:
        yield ".xaa: add [xaa] with the identity provider's issuer and client_id"
    if not oauth.client_id and (oauth.unattended or oauth.client_secret or oauth.private_key_file):
        yield ": give `client_id` too"
    if oauth.grant == "client_credentials" and not (oauth.client_secret or oauth.private_key_file):
        yield ": client_credentials needs `client_secret` or `private_key_file`"
    if (oauth.callback_port or 0) > 65535:
        yield ".callback_port: expected a port, up to 65535"
    url = oauth.auth_server_metadata_url
    if url is not None and not _is_https_or_loopback(url):
        yield ".auth_server_metadata_url: expected an https URL"
    if (url := oauth.client_metadata_url) is not None and not url.startswith("https://"):
        yield ".client_metadata_url: expected an https URL"
    yield from _parameter_mistakes(oauth)


def _parameter_mistakes(oauth: OAuthSettings) -> Iterator[str]:
    if oauth.redirect_uri and not _is_redirect_uri(oauth.redirect_uri):
        yield (
            ".redirect_uri: expected an https URL, or an http one on loopback "
            'such as "http://localhost:8080/callback"'
        )
    if oauth.resource and _AMBIGUOUS.search(unquote(oauth.resource)):
        yield ".resource: expected false, or a URI with no spaces, user, fragment or dot segments"
    for name in oauth.extra_params:
        if (key := _OWN_PARAMETERS.get(name)) is not None:
            remedy = f"set oauth.{key} instead" if key else "the runtime sets this; remove it"
            yield f".extra_params.{name}: {remedy}"


def _is_redirect_uri(uri: str) -> bool:
    try:
        _ = urlsplit(uri).port
    except ValueError:
        return False
    return _is_https_or_loopback(uri) and not (_AMBIGUOUS.search(uri) or "{" in uri)


def _is_https_or_loopback(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    local = parts.scheme == "http" and Address(parts.hostname or "", 0).is_loopback
    return local or (parts.scheme == "https" and bool(parts.hostname))
