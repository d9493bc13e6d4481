"""Finding out whether a legacy server still knows our session.

The specification gives 404 for a session that has ended. Servers also give 400, 401, 409, 500 or a
JSON-RPC error, each in words of its own. So when a request fails, a harmless one is sent in the
same session. If that fails too, it is not the request that is at fault.

A healthy session may hold state, and may fail everything for a moment. So unless the server speaks
of the session, it must go on failing, with no call running and nothing succeeding meanwhile.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple

import trio

from ..jsonrpc import METHOD_NOT_FOUND, Failure, Request, Success
from ..link import Incoming, Lost, Unauthorized, Unreachable
from .connection import ConnectionFailed
from .reasons import speaks_of_load, speaks_of_session
from .rejections import Forbidden

_ID: Final = "session-check"
_TIMEOUT: Final = 5.0
SECOND_CHECK_AFTER: Final = 1.0
# A session that has never answered is not replaced before this, as the next would do no better.
MIN_AGE: Final = 10.0
# Errors that may be the call's own lead to no more than one check in this time.
MIN_INTERVAL: Final = 2.0


class Refused(Exception):
    """The server answered the check with a status of 4xx. The text is its reason."""


class Fault(NamedTuple):
    """How a request failed."""

    code: int | None  # Of JSON-RPC, or HTTP's 500. None for a 4xx, by which nothing has run.
    words: str

    @classmethod
    def of(cls, message: Incoming) -> "Fault | None":
        """Returns the fault of a response, if a lost session may have caused it."""
        if isinstance(message, Failure) and message.error.code != METHOD_NOT_FOUND:
            return cls(message.error.code, str(message.error))
        if isinstance(message, Lost) and message.status == 500:
            return cls(500, message.reason)
        return None


class SessionCheck:
    def __init__(self, post: Callable[[Request], Awaitable[None]]) -> None:
        """`post` sends a request, whose response comes to `take`."""
        self._post = post
        self._opened_at = trio.current_time()
        self._successes = 0
        self._one_at_a_time = trio.Lock()
        self._count = self._last_finished = 0
        self._fault: Fault | None = None  # Of the latest check.
        self._answered = trio.Event()
        self._due_at = -math.inf

    @staticmethod
    def has_sent(message: object) -> bool:
        """Whether this is the request of a check, or the response to one."""
        return isinstance(id := getattr(message, "id", None), str) and id.startswith(_ID)

    def take(self, message: Success | Failure | Lost) -> bool:
        """Notes a response, and returns whether it belongs to a check."""
        self._successes += isinstance(message, Success)
        if not self.has_sent(message):
            return False
        if message.id == f"{_ID}-{self._count}" and not self._answered.is_set():
            self._fault = Fault.of(message)
            self._answered.set()
        return True

    def claim_turn(self) -> bool:
        """Returns whether an error that may be a call's own is to be checked."""
        if is_due := trio.current_time() >= self._due_at:
            self._due_at = trio.current_time() + MIN_INTERVAL
        return is_due

    async def is_lost(
        self, method: str | None, fault: Fault, has_running_call: Callable[[], bool]
    ) -> bool:
        """Returns whether a request for `method` has failed because the session is lost."""
        # Not a ping if it can be helped, since some servers answer that even before `initialize`.
        probe = "ping" if method == "tools/list" else "tools/list"
        if speaks_of_load(fault.words) or not (again := await self._fails_alike(probe, fault)):
            return False
        if speaks_of_session(again.words) and self._successes:
            return True
        successes = self._successes
        if not (successes or trio.current_time() - self._opened_at >= MIN_AGE):
            return False
        await trio.sleep(SECOND_CHECK_AFTER)
        is_failing = await self._fails_alike(probe, fault)
        return bool(is_failing) and successes == self._successes and not has_running_call()

    async def _fails_alike(self, method: str, fault: Fault) -> Fault | None:
        """Requests that fail together share one check, which begins after they have failed."""
        count = self._count
        async with self._one_at_a_time:
            if self._last_finished <= count:
                await self._check(method)
            found = self._fault
        is_alike = found and found.code == fault.code and not speaks_of_load(found.words)
        return found if is_alike else None

    async def _check(self, method: str) -> None:
        self._count += 1
        self._fault, self._answered = None, trio.Event()
        try:
            with trio.move_on_after(_TIMEOUT):
                await self._post(Request(f"{_ID}-{self._count}", method, {}))
                await self._answered.wait()
        except (Refused, Forbidden, Unauthorized) as refusal:
            self._fault = Fault(None, str(refusal))
        except (ConnectionFailed, Unreachable):
            pass  # That says nothing of the session.
        self._answered.set()
        self._last_finished, self._due_at = self._count, trio.current_time() + MIN_INTERVAL
