"""The SDK's OAuth client, configured from our settings. Importing this module takes a second."""

import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import httpx2
import jwt
import msgspec
import trio
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from mcp.client import oauth as sdk

from .. import identity, storage
from ..remote import network
from .records import LoginRecords
from .settings import IdentityProvider, ProtectedResource
from .token_store import TokenStore

_USER: Final = "local"
_URN: Final = "urn:ietf:params:oauth:"
_ASSERTION_LIFETIME: Final = 300
_CURVES: Final = {256: "ES256", 384: "ES384", 521: "ES512"}


def challenge_of(server: ProtectedResource, status: int, header: str) -> sdk.Challenge | None:
    response = httpx2.Response(status, headers={b"www-authenticate": header.encode()})
    return sdk.Challenge.from_response(response, server.url)


def redirect_path(server: ProtectedResource) -> str:
    """Returns the path of the redirect URI.

    A pre-registered client has one fixed URI. Otherwise the path tells which issuer is answering.
    """
    return "/callback" if server.oauth.client_id else "/{issuer_hash}/callback"


async def server_auth(
    server: ProtectedResource, token_store: TokenStore, challenge: sdk.Challenge | None
) -> sdk.UserAuth:
    """Returns the SDK's OAuth client for one server. Raises OAuthError."""
    oauth, records = server.oauth, LoginRecords(server)
    steps = (
        _FixedMetadata(oauth.auth_server_metadata_url)
        if oauth.auth_server_metadata_url
        else sdk.OAuthSteps()
    )
    client, grant = None, None
    if oauth.client_id:
        login = await trio.to_thread.run_sync(records.login)
        if not (issuer := oauth.issuer or (login and login.issuer)):
            context = sdk.StepContext(
                server_url=server.url, challenge=challenge, http_client_factory=_http
            )
            issuer = (await steps.discover(context)).authorization_server.issuer
            await trio.to_thread.run_sync(records.save_login, issuer)
        key_file = oauth.private_key_file
        signer = await _signer(oauth.client_id, key_file) if key_file else None
        client = sdk.RegisteredClient(
            issuer=issuer,
            client_id=oauth.client_id,
            client_secret=oauth.client_secret,
            assertion_provider=signer,
        )
    if oauth.xaa:
        assert server.provider
        grant = sdk.jwt_bearer(_TokenExchange(server.provider, token_store))
    elif oauth.unattended:
        grant = sdk.client_credentials
    settings = sdk.ServerSettings(
        client=client,
        issuer=oauth.issuer,
        grant=grant,
        scopes=oauth.scopes or (() if grant else None),
        allow_fixed_redirect_uri=bool(client or oauth.client_metadata_url),
    )
    # The SDK remembers a failure for a while, which a corrected secret must not inherit.
    user = storage.digest(oauth.client_secret) if oauth.unattended else _USER
    return _auth(server.url, settings, steps, token_store, oauth.client_metadata_url, user)


def provider_auth(provider: IdentityProvider, token_store: TokenStore) -> sdk.UserAuth:
    """Returns the OpenID Connect client whose one login serves every Cross-App Access server."""
    settings = sdk.ServerSettings(
        client=sdk.RegisteredClient(
            issuer=provider.issuer,
            client_id=provider.client_id,
            client_secret=provider.client_secret,
        ),
        scopes=("openid", "offline_access"),
        authorization_params={"resource": None},
        token_params={"resource": None},
        allow_fixed_redirect_uri=True,
        assume_pkce_support=True,
    )
    steps = _FixedMetadata(f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration")
    return _auth(provider.issuer, settings, steps, token_store, None)


def _auth(
    url: str,
    settings: sdk.ServerSettings,
    steps: sdk.OAuthSteps,
    token_store: TokenStore,
    document: str | None,
    user: str = _USER,
) -> sdk.UserAuth:
    app = sdk.OAuthApp(
        identity.NAME,
        store=token_store.store,
        client_metadata_url=document,
        server_settings={url: settings},
        steps=steps,
        http_client_factory=_http,
    )
    return app.auth(url, user_id=user)


def _http() -> httpx2.AsyncClient:
    headers = {"user-agent": identity.USER_AGENT}
    return httpx2.AsyncClient(verify=network.tls_context(), headers=headers, timeout=30)


async def _request(method: str, url: str, what: str, **options: Any) -> tuple[int, dict[str, Any]]:
    try:
        async with _http() as http:
            response = await http.request(method, url, **options)
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise sdk.OAuthUnavailableError(
            f"{what} cannot be reached: {network.explain(error)}"
        ) from None
    if response.status_code >= 500 or response.status_code == 429:
        raise sdk.OAuthUnavailableError(f"{what} answered HTTP {response.status_code}")
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return response.status_code, msgspec.json.decode(response.content, type=dict[str, Any])
    return response.status_code, {}


class _FixedMetadata(sdk.OAuthSteps):
    """Discovery that reads the metadata at a configured URL, and does not ask the MCP server."""

    def __init__(self, url: str) -> None:
        self._url = url

    async def discover(self, ctx: sdk.StepContext, /) -> sdk.Discovery:
        _, body = await _request("GET", self._url, "The authorization server")
        try:
            server = sdk.AuthorizationServerMetadata.model_validate(body)
        except ValueError:
            raise sdk.OAuthError(f"{self._url} holds no authorization server metadata") from None
        endpoints = server.token_endpoint, server.authorization_endpoint, server.revocation_endpoint
        if self._url.startswith("https:") and any(
            e and not e.startswith("https:") for e in endpoints
        ):
            raise sdk.OAuthError(f"{self._url} names an endpoint that is not https")
        return sdk.Discovery(authorization_server=server, resource=ctx.server_url)


async def _signer(client_id: str, key_file: Path) -> sdk.AssertionProvider:
    try:
        key = load_pem_private_key(await trio.Path(key_file).read_bytes(), password=None)
    except (OSError, ValueError, TypeError):
        key = None
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.key_size in _CURVES:
        algorithm = _CURVES[key.key_size]
    elif isinstance(key, rsa.RSAPrivateKey):
        algorithm = "RS256"
    else:
        raise sdk.OAuthError(f"{key_file} must be an unencrypted RSA or EC private key in PEM form")

    async def sign(audience: str) -> str:
        now = int(time.time())
        who = {"iss": client_id, "sub": client_id, "aud": audience}
        when = {"iat": now, "exp": now + _ASSERTION_LIFETIME, "jti": secrets.token_hex(16)}
        return jwt.encode(who | when, key, algorithm)

    return sign


class _TokenExchange:
    """Trades the user's ID token for a grant (an ID-JAG) that one authorization server accepts."""

    def __init__(self, provider: IdentityProvider, token_store: TokenStore) -> None:
        self._provider = provider
        self._auth = provider_auth(provider, token_store)

    async def __call__(self, grant: sdk.GrantContext) -> str:
        provider = self._provider
        form: Mapping[str, str | None] = {
            "grant_type": f"{_URN}grant-type:token-exchange",
            "requested_token_type": f"{_URN}token-type:id-jag",
            "subject_token_type": f"{_URN}token-type:id_token",
            "subject_token": provider.id_token or await self._id_token(),
            "audience": grant.issuer,
            "resource": grant.resource,
            "scope": " ".join(grant.scopes),
            "client_id": provider.client_id,
            "client_secret": provider.client_secret,
        }
        endpoint = (await self._auth.discover()).authorization_server.token_endpoint
        data = {name: value for name, value in form.items() if value}
        status, body = await _request("POST", endpoint, "The identity provider", data=data)
        if status == 200 and isinstance(assertion := body.get("access_token"), str):
            return assertion
        if body.get("error") == "invalid_grant":
            raise sdk.AuthorizationRequiredError(
                "The identity provider no longer accepts the login"
            )
        raise sdk.OAuthError(f"The identity provider grants no access to it (HTTP {status})")

    async def _id_token(self) -> str:
        tokens = await self._auth.get_tokens()
        if not (tokens and _is_current(tokens.extra.get("id_token"))):
            tokens = await self._auth.refresh()
        if not _is_current(token := tokens.extra.get("id_token")):
            raise sdk.AuthorizationRequiredError("The identity provider gave no current ID token")
        return str(token)


def _is_current(id_token: Any) -> bool:
    try:  # The signature is for its issuer to check, when we send the token back.
        jwt.decode(id_token, options={"verify_signature": False, "verify_exp": True}, leeway=-5)
    except jwt.PyJWTError:
        return False
    return True
