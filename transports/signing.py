"""Keys that sign what a client carries back to us."""

import hmac
from collections.abc import Sequence
from typing import Final

SIGNATURE_SIZE: Final = 16


class SigningKeys:
    """The first key signs and any verifies, so that keys can be rotated.

    What was signed for one purpose is not valid for another.
    """

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._keys = tuple(keys)

    def sign(self, purpose: str, data: bytes) -> bytes:
        return _signature(self._keys[0], purpose, data)

    def verify(self, purpose: str, data: bytes, signature: bytes) -> bool:
        return any(hmac.compare_digest(_signature(k, purpose, data), signature) for k in self._keys)

    def derive(self, purpose: str, data: bytes) -> list[bytes]:
        """Return a key of 32 bytes for each of ours. Nothing may be signed for the same purpose."""
        return [_digest(key, purpose, data) for key in self._keys]


def _signature(key: bytes, purpose: str, data: bytes) -> bytes:
    return _digest(key, purpose, data)[:SIGNATURE_SIZE]


def _digest(key: bytes, purpose: str, data: bytes) -> bytes:
    return hmac.digest(key, b"%b\0%b" % (purpose.encode(), data), "sha256")
