"""Records of a server's login that can be read without the token store. None is secret.

Each record has a file of its own that is only ever replaced whole, so writers need no lock.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Final, Literal

import msgspec

from .. import storage
from .settings import ProtectedResource

REFUSAL_LIFETIME: Final = 15 * 60.0


class Login(msgspec.Struct):
    """A record that the token store may hold tokens for an account."""

    version: Literal[1] = 1
    issuer: str | None = None  # Where our client's secret first went, and so may go again.


class LoginRefusal(msgspec.Struct):
    """A record that a server answered 401 or 403, and that only a login can cure it."""

    version: Literal[1] = 1
    at: float = 0.0
    status: int = 401  # 403: only some requests, for want of a scope.
    challenge: str = ""
    settings: str = ""  # A digest. Other settings deserve another try.


class LoginRecords:
    """The stored Login and LoginRefusal of one account at one server."""

    def __init__(self, server: ProtectedResource) -> None:
        account = [] if server.account is None else [server.account]
        name = f"{storage.digest(server.url, *account)}.json"
        self._login = storage.state_folder() / "logins" / name
        self._refusal = storage.state_folder() / "verdicts" / name
        self._settings = storage.digest(repr(server.oauth), repr(server.provider))

    def login(self) -> Login | None:
        try:
            return storage.load(self._login, Login)
        except storage.Damaged:
            return Login()

    def save_login(self, issuer: str | None) -> None:
        storage.save(self._login, Login(issuer=issuer))

    def refusal(self) -> LoginRefusal | None:
        with suppress(storage.Damaged):
            return storage.load(self._refusal, LoginRefusal)
        return None

    def was_refused_recently(self) -> bool:
        """Returns whether the server answered 401 to these same settings a short while ago."""
        refusal = self.refusal()
        return bool(
            refusal
            and (refusal.status, refusal.settings) == (401, self._settings)
            and 0 <= time.time() - refusal.at < REFUSAL_LIFETIME
        )

    def save_refusal(self, status: int, challenge: str) -> None:
        refusal = LoginRefusal(
            at=time.time(), status=status, challenge=challenge, settings=self._settings
        )
        with suppress(OSError):  # Without the record, the server is merely asked again.
            storage.save(self._refusal, refusal)

    def clear(self, *, login_too: bool) -> None:
        self._refusal.unlink(missing_ok=True)
        if login_too:
            self._login.unlink(missing_ok=True)


def _change_marker() -> Path:
    return storage.state_folder() / "logins-changed"


def announce_change() -> None:
    """Tells every running instance that the user has logged in or out."""
    storage.make_private(_change_marker().parent)
    storage.write_atomically(_change_marker(), b"")


def last_change() -> tuple[int, int] | None:
    """Returns a value that differs after each `announce_change`, or None before the first."""
    try:
        found = _change_marker().stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
