"""The encrypted token store, and the places where its key is kept."""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, Literal

import attrs
import filelock
import keyring
import msgspec
from keyring.errors import KeyringError
from mcp.client.oauth import FileOAuthStore, OAuthUnavailableError, StoreKey

from .. import storage
from ..link import Unreachable

KEY_VARIABLE: Final = "RUNTIME_TOKEN_KEY"
_SERVICE: Final = "mcp-actor-runtime"
_MIN_KEY_LENGTH: Final = 32
_LOCK_TIMEOUT: Final = 60.0  # Its holder may be waiting for a person to unlock the keychain.


class _KeyRecord(msgspec.Struct):
    version: Literal[1] = 1
    keychain_entry: str | None = None
    key: str | None = None  # Only where there was no keychain.


class _TokenDatabase(FileOAuthStore):
    """The SDK's store, except that a database error is explained, with a remedy."""

    async def get(self, key: StoreKey) -> str | None:
        with _explaining_database_errors():
            return await super().get(key)

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        with _explaining_database_errors():
            return await super().compare_and_set(key, expected, value, ttl)


@contextmanager
def _explaining_database_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        # The SDK would replace the text of any error that is not one of its own.
        raise OAuthUnavailableError(
            f"the token store cannot be used ({error}); "
            f"if that lasts, delete {_folder()} and log in again",
            reason="store_failed",
        ) from None


def _folder() -> Path:
    return storage.state_folder() / "tokens-v1"


@attrs.frozen
class TokenStore:
    store: FileOAuthStore
    protection: str  # In words, for the user.


def open_token_store() -> TokenStore:
    """Opens the store, creating its key the first time. This blocks, and raises Unreachable.

    A key that cannot be read is never replaced, because that would lose every login.
    """
    folder = _folder()
    if key := os.environ.get(KEY_VARIABLE):
        if len(key) < _MIN_KEY_LENGTH:
            raise Unreachable(f"{KEY_VARIABLE} needs {_MIN_KEY_LENGTH} characters or more")
        # A store of its own, so that a wrong key overwrites nothing.
        store = _TokenDatabase(folder / storage.digest(key), encryption_key=key)
        return TokenStore(store, f"a key from {KEY_VARIABLE}")
    path = folder / "key.json"
    try:
        storage.make_private(folder)
        with filelock.FileLock(folder / "key.lock", timeout=_LOCK_TIMEOUT):
            record = storage.load(path, _KeyRecord) or _create_key(path)
    except (OSError, storage.Damaged) as error:
        raise Unreachable(f"the token store cannot be opened: {error}") from None
    if record.key:
        protection = f"a key in the owner-only file {path}, as there is no system keychain"
        return TokenStore(_TokenDatabase(folder, encryption_key=record.key), protection)
    if not (key := _from_keychain(record.keychain_entry or "")):
        raise Unreachable(
            "the key of the token store is in the system keychain, which does not give it. "
            f"Unlock the keychain, or set {KEY_VARIABLE} or delete {folder} and log in again"
        )
    return TokenStore(_TokenDatabase(folder, encryption_key=key), "a key in the system keychain")


def _create_key(path: Path) -> _KeyRecord:
    key, entry = secrets.token_hex(32), f"token-store-{secrets.token_hex(4)}"
    with suppress(KeyringError, RuntimeError, OSError):
        keyring.set_password(_SERVICE, entry, key)
    kept = _from_keychain(entry) == key  # Some backends accept a password and drop it.
    storage.save(path, record := _KeyRecord(keychain_entry=entry) if kept else _KeyRecord(key=key))
    return record


def _from_keychain(entry: str) -> str | None:
    with suppress(KeyringError, RuntimeError, OSError):
        return keyring.get_password(_SERVICE, entry)
    return None
