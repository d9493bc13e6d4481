"""The verifier of the JWTs that clients bring, against their issuer's published keys."""

import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Final, Self

import httpx
import jwt
import trio

from ..remote import network
from ..remote.httpx_connection import make_transport

# Never a symmetric one: the key that we check with is public.
_ALGORITHMS: Final = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
_LEEWAY: Final = 30.0
_KEYS_LIFETIME: Final = 600.0
# Anyone can send a token that names an unknown key, and must not make us hammer the issuer.
_MIN_FETCH_INTERVAL: Final = 5.0
_FETCH_TIMEOUT: Final = 10.0
_REMEMBERED: Final = 4096


class KeysNeeded(Exception):
    """Call `fetch_keys`, then ask again."""


class JwtVerifier:
    def __init__(self, issuer: str, audience: str, jwks_url: str | None) -> None:
        self._issuer = issuer
        self._audience = audience
        self._jwks_url = jwks_url
        self._keys: list[jwt.PyJWK] = []
        self._tried_at = -math.inf
        self._fetching: trio.Event | None = None
        self._verified: OrderedDict[str, Mapping[str, Any]] = OrderedDict()
        self.trouble: str | None = None

    def inherit_keys(self, earlier: Self) -> None:
        """Start with the keys that an earlier verifier fetched, if their source is the same."""
        if (earlier._issuer, earlier._jwks_url) == (self._issuer, self._jwks_url):
            self._keys, self._tried_at, self.trouble = (
                earlier._keys,
                earlier._tried_at,
                earlier.trouble,
            )

    def claims(self, token: str) -> Mapping[str, Any] | None:
        """Return None if the token is not valid. Raises KeysNeeded."""
        age = trio.current_time() - self._tried_at
        if age > _KEYS_LIFETIME:
            raise KeysNeeded
        if (known := self._verified.get(token)) and time.time() < float(known["exp"]):
            return known
        try:
            header = jwt.get_unverified_header(token)
        except jwt.PyJWTError:
            return None
        for key in self._keys:
            if header.get("kid") in (None, key.key_id) and (claims := self._check(token, key)):
                return claims
        if age > _MIN_FETCH_INTERVAL and all(k.key_id != header.get("kid") for k in self._keys):
            raise KeysNeeded
        return None

    def _check(self, token: str, key: jwt.PyJWK) -> Mapping[str, Any] | None:
        try:
            claims = jwt.decode(
                token,
                key.key,
                _ALGORITHMS,
                issuer=self._issuer,
                audience=self._audience,
                leeway=_LEEWAY,
                options={"require": ["exp", "sub"]},
            )
        except (jwt.PyJWTError, TypeError, ValueError):  # The last two: a key of another type.
            return None
        if not claims["sub"]:
            return None
        self._verified[token] = frozen = MappingProxyType(claims)
        if len(self._verified) > _REMEMBERED:
            self._verified.popitem(last=False)
        return frozen

    async def fetch_keys(self) -> None:
        """If the issuer cannot be reached, the keys that we have stay good."""
        if self._fetching is not None:
            return await self._fetching.wait()
        self._fetching = done = trio.Event()
        try:
            with trio.fail_after(_FETCH_TIMEOUT):
                response = await _get(httpx.URL(self._jwks_url or await self._discover()))
            self._keys = jwt.PyJWKSet.from_dict(response.raise_for_status().json()).keys
            self._verified.clear()
            self.trouble = None
        except Exception as error:  # Whatever an issuer answers, the endpoint goes on.
            self.trouble = f"the keys of {self._issuer} cannot be had: {network.explain(error)}"
        finally:
            self._tried_at, self._fetching = trio.current_time(), None
            done.set()

    async def _discover(self) -> str:
        issuer = httpx.URL(self._issuer)
        path = issuer.path.rstrip("/")
        for place in (
            f"/.well-known/oauth-authorization-server{path}",
            f"{path}/.well-known/openid-configuration",
        ):
            response = await _get(issuer.join(place))
            if response.is_success and response.json().get("issuer") == self._issuer:
                return str(response.json()["jwks_uri"])
        raise LookupError("it publishes no metadata under that name; set auth.jwks_url")


async def _get(url: httpx.URL) -> httpx.Response:
    proxy = network.proxy_for(url.scheme, url.netloc.decode())
    async with httpx.AsyncClient(transport=make_transport(proxy)) as http:
        return await http.get(url)
