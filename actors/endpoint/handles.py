"""The ids that clients carry back. Each names its home and its end, and is tied to a principal."""

import re
import secrets
import time
from typing import Final, Literal, NamedTuple, TypeAlias

from actors.principal import Principal
from transports.signing import SigningKeys

HandleKind: TypeAlias = Literal["question", "result", "task"]

# No task is kept for longer: a day to run, and a day after that. Its questions last as long.
LONGEST_TASK: Final = 48 * 3600.0
# Its end in microseconds, a random part and the home; then the signature.
_ID: Final = re.compile(r"(([0-9a-f]{14})[0-9a-f]{4}([0-9a-f]{8}))([0-9a-f]{32})")


class SealedId(NamedTuple):
    home: str
    expires: float  # By the wall clock, which all replicas share.

    @property
    def has_expired(self) -> bool:
        return self.expires <= time.time()


class Handles:
    def __init__(self, keys: SigningKeys, replica: str | None) -> None:
        self.keys = keys
        # Outside a cluster, each run of the endpoint is a home of its own.
        self.home = replica or secrets.token_hex(4)

    def new(self, kind: HandleKind, principal: Principal, lifetime: float) -> str:
        """Return an id that cannot be guessed. Of equal lifetimes, later ones sort later."""
        expires = time.time_ns() // 1000 + round(lifetime * 1e6)
        name = f"{expires:014x}{secrets.token_hex(2)}{self.home}"
        return name + self.keys.sign(kind, f"{name}{principal}".encode()).hex()

    def open(self, kind: HandleKind, id: object, principal: Principal) -> SealedId | None:
        """Return what an id says, if this principal was given it."""
        if not (isinstance(id, str) and (found := _ID.fullmatch(id))):
            return None
        name, expires, home, signature = found.groups()
        if not self.keys.verify(kind, f"{name}{principal}".encode(), bytes.fromhex(signature)):
            return None
        return SealedId(home, int(expires, 16) / 1e6)

    def other_home(self, kind: HandleKind, id: object, principal: Principal) -> str | None:
        """Return the home of a valid id, unless that is here."""
        sealed = self.open(kind, id, principal)
        return (
            sealed.home if sealed and sealed.home != self.home and not sealed.has_expired else None
        )
