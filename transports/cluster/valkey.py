"""The connection to Valkey, which is opened again whenever it fails.

Commands and the subscription stand or fall together: after any failure the library's client is
thrown away. So there is one state, up or down, and no pool outlives a fault.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Final, NoReturn, TypeVar

import trio
from coredis import exceptions
from coredis.patterns.pubsub import BasePubSub

from ..deadlines import sleep_past
from .causes import cause_of
from .cipher import Cipher
from .clients import ValkeyClient, open_client, publish, subscription
from .interface import StoreUnavailable
from .turns import StoreTurns
from .url import StoreUrl

logger = logging.getLogger(__name__)

T = TypeVar("T")

FORMAT_VERSION: Final = 1
TIMEOUT: Final = 2.0
RECONNECT_PAUSE: Final = 0.25
# After this much silence, an empty message to ourselves shows that the subscription works.
_PROBE_AFTER: Final = 2.0
# Of the refusals, these mean that we are talking to the wrong node.
_WRONG_NODE: Final = exceptions.ReadOnlyError, exceptions.RedisClusterError


class Valkey:
    def __init__(self, url: StoreUrl, prefix: str, cipher: Cipher) -> None:
        self.cipher = cipher
        self.problem: str | None = "it has not been reached yet"
        self.commands = 0  # How many have been sent, without probes.
        self.first_attempt_ended = trio.Event()
        self.turns = StoreTurns()
        self._url = url
        self._prefix = f"{prefix}:{FORMAT_VERSION}:"
        self._client: ValkeyClient | None = None
        self._connection = trio.CancelScope()

    def key(self, name: str) -> str:
        return self._prefix + name

    def channel(self, name: str) -> str:
        """Channels belong to no database, so the name must say which one is meant."""
        return self.key(f"channel/{self._url.db}/{name}")

    async def run(
        self, command: Callable[[ValkeyClient], Awaitable[T]], timeout: float = TIMEOUT
    ) -> T:
        """Run a command once. Raises StoreUnavailable, and at once if the store is down."""
        async with self.turns.of_all:
            return await self._run(command, timeout)

    async def _run(self, command: Callable[[ValkeyClient], Awaitable[T]], timeout: float) -> T:
        if (client := self._client) is None:
            raise StoreUnavailable(self.problem)
        self.commands += 1
        try:
            async with _within(timeout):
                return await command(client)
        except Exception as error:  # The library lets those of anyio and the system through.
            is_refusal = isinstance(error, exceptions.ResponseError)
            if client is self._client and (isinstance(error, _WRONG_NODE) or not is_refusal):
                self._lost(error)
            raise StoreUnavailable(self.problem or cause_of(error)) from None

    async def keep_connected(
        self,
        own_channel: str,
        common_channel: str,
        on_message: Callable[[str, bytes], None],
        on_connected: Callable[[], None],
    ) -> NoReturn:
        async def connect_and_read() -> None:
            async with (
                _within(TIMEOUT) as time_limit,
                open_client(self._url) as client,
                subscription(client, [own_channel, common_channel]) as messages,
            ):
                time_limit.cancel()
                self._connected(client)
                on_connected()
                try:
                    while True:
                        on_message(*await _receive(messages, client, own_channel))
                except trio.TooSlowError as error:  # Closing would hide this cause.
                    self._lost(error)

        while True:
            with trio.CancelScope() as self._connection:
                try:
                    await connect_and_read()
                except Exception as error:
                    self._lost(error)
            await trio.sleep(RECONNECT_PAUSE)

    def _connected(self, client: ValkeyClient) -> None:
        if self.first_attempt_ended.is_set():
            logger.info("The cluster's store is available")
        self._client, self.problem = client, None
        self.first_attempt_ended.set()

    def _lost(self, error: Exception) -> None:
        if (cause := cause_of(error)) != self.problem:
            logger.warning("The cluster's store is not available: %s", cause)
            logger.debug("The store's client failed with %r", error)
        self._client, self.problem = None, cause
        self._connection.cancel()
        self.first_attempt_ended.set()


@asynccontextmanager
async def _within(seconds: float) -> AsyncIterator[trio.CancelScope]:
    """Like `fail_after`, and cancelling the scope that it yields lifts the limit.

    Neither a pause of this process nor a caller who hangs up may make the store count as down.
    """

    async def expire(deadline: float) -> None:
        with timer:
            await sleep_past(deadline)
            nursery.cancel_scope.cancel()

    timer = trio.CancelScope()
    failure: BaseException | None = trio.TooSlowError()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(expire, trio.current_time() + seconds)
        try:
            yield timer
            failure = None
        except (Exception, BaseExceptionGroup) as error:
            # The library may raise errors of its own when it is cancelled.
            await trio.lowlevel.checkpoint_if_cancelled()
            failure = error
        timer.cancel()
    if failure:
        raise failure


async def _receive(
    messages: BasePubSub[bytes, Any], client: ValkeyClient, own_channel: str
) -> tuple[str, bytes]:
    """Return the next message's channel and data. Raises TooSlowError if a probe is lost."""
    while True:
        message: Any = None
        with trio.move_on_after(_PROBE_AFTER):
            message = await anext(messages)
        if message is None:
            async with _within(TIMEOUT):
                await publish(client, own_channel, b"")
                message = await anext(messages)
        if message["data"]:
            return message["channel"].decode(), message["data"]
