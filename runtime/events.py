"""What happens in a runtime, for whoever cares to watch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Final, TypeAlias

import attrs
import trio

from .status import ServerStatus

_BACKLOG: Final = 10_000


@attrs.frozen
class ServerChanged:
    """It has this state now. Counts such as `tools` are not filled in."""

    status: ServerStatus


@attrs.frozen
class ListChanged:
    kind: str  # "tools", "prompts" or "resources".


@attrs.frozen
class ChannelMessage:
    server: str
    content: str
    meta: Mapping[str, str]


@attrs.frozen
class Reloaded:
    error: str | None = None  # With one, nothing has changed.


Event: TypeAlias = ServerChanged | ListChanged | ChannelMessage | Reloaded


class Events:
    def __init__(self) -> None:
        self._watchers: set[trio.MemorySendChannel[Event]] = set()

    def publish(self, event: Event) -> None:
        for watcher in self._watchers:
            # One who lags misses events, and holds nobody up.
            with suppress(trio.WouldBlock, trio.BrokenResourceError):
                watcher.send_nowait(event)

    @contextmanager
    def watch(self) -> Iterator[trio.MemoryReceiveChannel[Event]]:
        sender, receiver = trio.open_memory_channel[Event](_BACKLOG)
        self._watchers.add(sender)
        try:
            yield receiver
        finally:
            self._watchers.discard(sender)

    def close(self) -> None:
        while self._watchers:
            self._watchers.pop().close()
