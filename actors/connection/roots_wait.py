"""The wait for a legacy server to ask for its roots and apply them, before it gets a call.

A server asks once it is initialized, or told of a change, and may take calls meanwhile. No message
says that it has applied the answer. So a ping shows that it has read what came before, and a short
pause follows.
"""

from collections.abc import Callable
from typing import Final

from actors.kernel import Scheduler, Timer

PAUSE: Final = 0.2
# For a server that ignores a ping.
PING_WAIT: Final = 1.0
# For a client that does not answer, or a server that asks again and again.
LONGEST: Final = 5.0
_MAX_PINGS: Final = 4


class RootsWait:
    def __init__(
        self,
        scheduler: Scheduler,
        *,
        ping: Callable[[Callable[[object], None]], object],
        ended: Callable[[], None],
    ) -> None:
        """`ping` sends one, and is given the function to call when that is answered."""
        self._scheduler = scheduler
        self._ping = ping
        self._ended = ended
        self._limit: Timer | None = None
        self._step: Timer | None = None
        self._pings = 0
        self.went_unanswered = False  # Whether the server's latest request for roots failed.

    @property
    def is_on(self) -> bool:
        return self._limit is not None

    def start(self) -> None:
        if not self._limit:
            self._limit = self._scheduler.call_later(LONGEST, self._end)
            self._pings = 0
            self.roots_given()

    def roots_asked_for(self) -> None:
        self._cancel_step()

    def roots_given(self) -> None:
        def pause(answer: object) -> None:
            if self._step is awaiting_ping:
                self._end_after(PAUSE)

        if self.is_on and self._pings < _MAX_PINGS:
            self._pings += 1
            awaiting_ping = self._end_after(PING_WAIT)
            self._ping(pause)

    def close(self) -> None:
        self._cancel_step()
        if self._limit:
            self._limit.cancel()
        self._limit = None

    def _cancel_step(self) -> None:
        if self._step:
            self._step.cancel()
        self._step = None

    def _end_after(self, delay: float) -> Timer:
        self._cancel_step()
        self._step = self._scheduler.call_later(delay, self._end)
        return self._step

    def _end(self) -> None:
        self.close()
        self._ended()
