"""Typed records in the token store."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Final, Generic, TypeVar

import msgspec
import trio
from mcp.client.oauth import OAuthError, OAuthStore, StoreKey

from transports.credentials.token_store import TokenStoreOutage

from .errors import SignInStoreDown, SignInUnavailable

T = TypeVar("T")

_VERSION: Final = 1
_RETRY_PAUSE: Final = 0.25


class StoredRecords(Generic[T]):
    """The records of one kind. Those of another `scope` are not seen. Raises SignInUnavailable."""

    def __init__(self, store: OAuthStore, kind: str, type: type[T], *scope: str) -> None:
        self._store = store
        self._kind = f"sign_in_{kind}_v{_VERSION}"
        self._type = type
        self._scope = scope

    async def get(self, id: str) -> T | None:
        with _reporting_failure():
            text = await self._store.get(self._key(id))
        return None if text is None else msgspec.json.decode(text, type=self._type)

    async def replace(self, id: str, old: T | None, new: T | None, ttl: int | None) -> bool:
        """Store `new` if the record is still `old`, and return whether it was."""
        with _reporting_failure():
            return await self._store.compare_and_set(self._key(id), _text(old), _text(new), ttl)

    async def put(self, id: str, new: T | None, ttl: int | None) -> None:
        key, text = self._key(id), _text(new)
        with _reporting_failure():
            while (old := await self._store.get(key)) is not None or text is not None:
                if await self._store.compare_and_set(key, old, text, ttl):
                    return

    def _key(self, id: str) -> StoreKey:
        return StoreKey(kind=self._kind, id=_text([*self._scope, id]) or "")


async def through_outage(write: Callable[[], Awaitable[T]], deadline: float) -> T:
    """Repeat a write that must not be lost until the store is back, or the deadline has passed."""
    while True:
        try:
            return await write()
        except SignInStoreDown:
            if trio.current_time() >= deadline:
                raise
        await trio.sleep(_RETRY_PAUSE)


def _text(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except TokenStoreOutage as error:
        raise SignInStoreDown(str(error)) from None
    except OAuthError as error:
        raise SignInUnavailable(str(error)) from None
    except OSError as error:
        raise SignInUnavailable(
            f"the token store cannot be used ({error}); let the runtime's account write there"
        ) from None
