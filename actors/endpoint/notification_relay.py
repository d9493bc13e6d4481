"""The relay of a server's progress and log messages to one client, at a pace that it can bear.

Past the rate, or while the client is not reading, only the latest progress is kept, and log
messages are counted. Both are sent a moment later, and at the latest just before the response.
"""

from collections.abc import Callable
from typing import Final

from actors.kernel import Scheduler, Timer
from actors.token_bucket import TokenBucket
from transports import identity
from transports.jsonrpc import Notification, pack, size_of
from transports.protocol import LOG_MESSAGE, PROGRESS

BURST: Final = 1000
PER_SECOND: Final = 200
_CATCH_UP_AFTER: Final = 0.1
_MAX_KEPT: Final = 8192  # Bytes. No share counts what is kept here.


class NotificationRelay:
    def __init__(self, scheduler: Scheduler, emit: Callable[[Notification], bool]) -> None:
        self._scheduler = scheduler
        self._emit = emit
        self._allowance = TokenBucket(BURST, PER_SECOND)
        self._progress: Notification | None = None
        self._dropped = 0
        self._dropped_level = pack({})
        self._timer: Timer | None = None

    def send(self, notification: Notification) -> None:
        sent = self._allowance.take() and self._emit(notification)
        if notification.method == PROGRESS:
            self._progress = (
                None if sent or size_of(notification.params) > _MAX_KEPT else notification
            )
        elif not sent:
            self._dropped += 1
            # The count has the level of a message that the client asked for.
            self._dropped_level = {"level": notification.params["level"].copy()}
        if not (sent or self._timer):
            self._timer = self._scheduler.call_later(_CATCH_UP_AFTER, self._catch_up)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._catch_up()

    def _catch_up(self) -> None:
        self._timer = None
        if self._progress and self._emit(self._progress):
            self._progress = None
        if self._dropped:
            text = f"{self._dropped} log messages were dropped, because they came too fast."
            params = self._dropped_level | pack({"logger": identity.NAME, "data": text})
            if self._emit(Notification(LOG_MESSAGE, params)):
                self._dropped = 0
