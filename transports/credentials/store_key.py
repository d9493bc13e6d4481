"""The key that encrypts tokens and secrets, and the places where it is kept."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Final, Literal

import attrs
import msgspec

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


@attrs.frozen
class EncryptionKey:
    value: str = attrs.field(repr=False)
    protection: str  # In words, for the user.


def store_folder() -> Path:
    folder = storage.state_folder() / "tokens-v1"
    key = os.environ.get(KEY_VARIABLE)
    # Such a key has a store of its own, so that a wrong one overwrites nothing.
    return folder / storage.digest(key) if key else folder


def store_lock(name: str) -> AbstractContextManager[object]:
    import filelock

    storage.make_private(store_folder())
    return filelock.FileLock(store_folder() / f"{name}.lock", timeout=_LOCK_TIMEOUT)


def load_key() -> EncryptionKey:
    """Returns the key, creating it the first time. This blocks, and raises Unreachable.

    A key that cannot be read is never replaced, because that would lose every login and secret.
    """
    if key := os.environ.get(KEY_VARIABLE):
        if len(key) < _MIN_KEY_LENGTH:
            raise Unreachable(f"{KEY_VARIABLE} needs {_MIN_KEY_LENGTH} characters or more")
        return EncryptionKey(key, f"a key from {KEY_VARIABLE}")
    path = store_folder() / "key.json"
    try:
        with store_lock("key"):
            record = storage.load(path, _KeyRecord) or _create_key(path)
    except (OSError, storage.Damaged) as error:
        raise Unreachable(f"the token store cannot be opened: {error}") from None
    if record.key:
        protection = f"a key in the owner-only file {path}, as there is no system keychain"
        return EncryptionKey(record.key, protection)
    if not (key := _from_keychain(record.keychain_entry or "")):
        raise Unreachable(
            "the key of the token store is in the system keychain, which does not give it. "
            f"Unlock the keychain. Or else set {KEY_VARIABLE} or delete {path.parent}, "
            "and then set your secrets and log in again"
        )
    return EncryptionKey(key, "a key in the system keychain")


def _create_key(path: Path) -> _KeyRecord:
    import secrets

    import keyring

    key, entry = secrets.token_hex(32), f"token-store-{secrets.token_hex(4)}"
    # Backends raise errors of their own. That of Windows does in a session without a logon.
    with suppress(Exception):
        keyring.set_password(_SERVICE, entry, key)
    kept = _from_keychain(entry) == key  # Some backends accept a password and drop it.
    storage.save(path, record := _KeyRecord(keychain_entry=entry) if kept else _KeyRecord(key=key))
    return record


def _from_keychain(entry: str) -> str | None:
    import keyring

    with suppress(Exception):
        return keyring.get_password(_SERVICE, entry)
    return None
