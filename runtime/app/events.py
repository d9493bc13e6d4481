"""The events of a runtime, which the library and the console can watch."""

import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Final, TypeAlias

import attrs
import trio

from .status import ServerStatus

_BACKLOG: Final = 10_000


@attrs.frozen
class ServerChanged:
    """A server has a new state. Counts such as `tools` are not filled in."""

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


class Watcher:
    """A queue of events. It is filled for as long as something refers to it."""

    def __init__(self) -> None:
        self.sender, self.receiver = trio.open_memory_channel[Event](_BACKLOG)


class Events:
    def __init__(self) -> None:
        self._watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()

    def publish(self, event: Event) -> None:
        for watcher in list(self._watchers):
            # One who lags misses events, and holds nobody up.
            with suppress(trio.WouldBlock, trio.BrokenResourceError):
                watcher.sender.send_nowait(event)

    def add(self, watcher: Watcher) -> None:
        self._watchers.add(watcher)

    def close(self) -> None:
        while self._watchers:
            self._watchers.pop().sender.close()
