"""Our own access tokens. Checking one needs neither the store nor the provider."""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import lru_cache
from operator import itemgetter
from typing import Any, Final, TypeAlias

import msgspec
from mcp.client.oauth import OAuthStore

from actors.client_entries import ClientEntries
from transports.credentials.token_errors import TokenRefused

from .records import StoredRecords
from .seals import Sealed, Seals
from .settings import ACCESS_LIFETIME

# Tells the other replicas of a revoked grant, and of when its last token expires.
AnnounceRevoked: TypeAlias = Callable[[str, int], Awaitable[None]]

PREFIX: Final = "rat_"
_MAX_CLAIMS_SIZE: Final = 2000  # Proxies commonly refuse a header of more than 8 KB.
_ALWAYS_KEPT: Final = "iss", "sub", "name", "email", "preferred_username"
_REMEMBERED: Final = 4096
_MAX_REVOKED: Final = 1000  # As many as fit in one value of the store.


class OwnAccessToken(Sealed, frozen=True, tag="access-1"):
    grant: str
    toolset: str | None  # If its resource is one toolset's URL.
    scopes: tuple[str, ...]
    claims: dict[str, Any]  # The provider's, with its `iss` and `sub`.
    expires_at: int


class AccessTokens:
    def __init__(
        self,
        store: OAuthStore,
        seals: Seals,
        public_url: str,
        announce: AnnounceRevoked | None = None,
    ) -> None:
        self._announce = announce
        self._seals = seals
        self._stored = StoredRecords(store, "revoked", dict[str, int], public_url)
        self._revoked: dict[str, int] = {}  # For each grant, when its last token expires.
        self._open = lru_cache(_REMEMBERED)(self._open_afresh)

    def issue(
        self, grant: str, toolset: str | None, scopes: tuple[str, ...], claims: dict[str, Any]
    ) -> str:
        expires_at = int(time.time()) + ACCESS_LIFETIME
        return PREFIX + self._seals.seal(OwnAccessToken(grant, toolset, scopes, claims, expires_at))

    def check(self, token: str) -> OwnAccessToken:
        """Raises TokenRefused."""
        opened = self._open(token)
        if time.time() >= opened.expires_at:
            raise TokenRefused("expiry", "it is the runtime's own, and has expired")
        if opened.grant in self._revoked:
            raise TokenRefused("revocation", "it is the runtime's own, and was revoked")
        return opened

    async def revoke(self, grant: str) -> None:
        self.note_revoked(grant, until := int(time.time()) + ACCESS_LIFETIME)
        if self._announce:
            await self._announce(grant, until)
        await self.sync_revoked()

    def note_revoked(self, grant: str, until: int) -> None:
        self._revoked[grant] = until

    async def is_list_stored(self) -> bool:
        return await self._stored.get("") is not None

    async def sync_revoked(self) -> bool:
        """Take up the revocations that are stored. Return whether we had to store others."""
        while True:
            old, now = await self._stored.get(""), time.time()
            known = (old or {}) | self._revoked
            self._revoked = {id: until for id, until in known.items() if until > now}
            latest = dict(sorted(self._revoked.items(), key=itemgetter(1, 0))[-_MAX_REVOKED:])
            if latest.keys() <= (old or {}).keys():
                return False
            if await self._stored.replace("", old, latest, ACCESS_LIFETIME):
                return True

    def _open_afresh(self, token: str) -> OwnAccessToken:
        """It raises, so that forged tokens do not push good ones out of the cache."""
        if opened := self._seals.open(token.removeprefix(PREFIX), OwnAccessToken):
            return opened
        detail = "it was not issued for this endpoint.public_url with this token store and key"
        raise TokenRefused("audience", detail)


def claims_to_carry(claims: dict[str, Any], entries: ClientEntries) -> dict[str, Any]:
    """If the claims are too many for a header, keep those that can decide a person's entry."""
    if len(msgspec.json.encode(claims)) <= _MAX_CLAIMS_SIZE:
        return claims
    wanted = [entry.claims for entry in entries.entries]
    names = {each for table in wanted for name in table for each in (name, name.split(".")[0])}
    values = list(_values_in(wanted))
    kept = names.union(_ALWAYS_KEPT)
    return {name: _narrowed(each, values) for name, each in claims.items() if name in kept}


def _values_in(wanted: object) -> Iterator[object]:
    if isinstance(wanted, Mapping | list):
        for each in wanted.values() if isinstance(wanted, Mapping) else wanted:
            yield from _values_in(each)
    else:
        yield wanted


def _narrowed(claim: object, values: list[object]) -> object:
    if isinstance(claim, dict):
        return {name: _narrowed(each, values) for name, each in claim.items()}
    if isinstance(claim, list):
        return [_narrowed(x, values) for x in claim if isinstance(x, dict) or x in values]
    return claim
