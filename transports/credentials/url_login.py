"""A login that version 0.1 stored, which belongs to a URL and not to an entry.

Its tokens are never copied, as two copies of a rotating refresh token would revoke each other. The
entries that a config had for that URL go on sharing it, each until it logs in or out.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import attrs
import msgspec

from .. import storage
from .records import LoginRecords
from .settings import ProtectedResource


class _Sharers(msgspec.Struct):
    """A record of the entries that one config had for the URL when it first found the login."""

    version: Literal[1] = 1
    names: list[str] = []


class _Departure(msgspec.Struct):
    """A record that an entry has logged in or out since."""

    version: Literal[1] = 1


def owner(server: ProtectedResource) -> ProtectedResource:
    """Returns the account that the URL's login is stored under."""
    return attrs.evolve(server, account=None)


def account_in_use(server: ProtectedResource) -> ProtectedResource:
    """Returns the account whose tokens an entry sends: its own, or that of its URL."""
    return owner(server) if server.account in sharers(server) else server


def sharers(server: ProtectedResource) -> list[str]:
    """Returns the entries of the server's config that use its URL's login."""
    if not LoginRecords(owner(server)).login():
        return []
    path, present = _path(server, "config", server.config), server.entries_with_url()
    recorded = None
    with suppress(storage.Damaged):
        recorded = storage.load(path, _Sharers)
    names = recorded.names if recorded else []
    # An entry that was added beside the others is a new account. One in their place was renamed.
    if not recorded or (_remaining(server, names) and set(names).isdisjoint(present)):
        names = present
        with suppress(OSError):  # Without the record, later entries share the login too.
            storage.save(path, _Sharers(names=names))
    return _remaining(server, [name for name in names if name in present])


def leave(server: ProtectedResource) -> None:
    """Ends an entry's use of its URL's login."""
    if LoginRecords(owner(server)).login():
        storage.save(_path(server, "left", server.account), _Departure())


def _remaining(server: ProtectedResource, names: list[str]) -> list[str]:
    return [name for name in names if not _path(server, "left", name).exists()]


def _path(server: ProtectedResource, kind: str, key: str | None) -> Path:
    return storage.state_folder() / "logins" / f"{kind}-{storage.digest(server.url, key)}.json"
