"""Finding out whether a legacy server still knows our session.

The specification gives 404 for a session that has ended. Servers also give 400, 401, 409, 500 or a
JSON-RPC error, each in words of its own. So when a request fails, a harmless one is sent in the
same session. If that fails too, it is the session that is at fault and not the request.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple

import trio

from ..jsonrpc import METHOD_NOT_FOUND, Failure, Request, Success
from ..link import Incoming, Lost, Unauthorized, Unreachable
from .client import Forbidden
from .connection import ConnectionFailed

_ID: Final = "session-check"
_TIMEOUT: Final = 5.0
# A session that has never answered is not replaced before this, as the next would do no better.
MIN_AGE: Final = 10.0
# Errors that may be the call's own lead to no more than one check in this time.
MIN_INTERVAL: Final = 2.0


class Refused(Exception):
    """The server answered the check with a status of 4xx."""


class _CheckResult(NamedTuple):
    refused: bool = False
    code: int | None = None  # Of another failure.


def code_of(message: Incoming) -> int | None:
    """Returns the JSON-RPC code or the HTTP status of a failure that a lost session may cause."""
    if isinstance(message, Failure) and message.error.code != METHOD_NOT_FOUND:
        return message.error.code
    return 500 if isinstance(message, Lost) and message.status == 500 else None


class SessionCheck:
    def __init__(self, post: Callable[[Request], Awaitable[None]]) -> None:
        """`post` sends a request, whose response comes to `take`."""
        self._post = post
        self._opened_at = trio.current_time()
        self._has_worked = False
        self._one_at_a_time = trio.Lock()
        self._count = self._last_finished = 0
        self._result = _CheckResult()
        self._answered = trio.Event()
        self._due_at = -math.inf

    @staticmethod
    def has_sent(message: object) -> bool:
        """Whether this is the request of a check, or the response to one."""
        return isinstance(id := getattr(message, "id", None), str) and id.startswith(_ID)

    def take(self, message: Success | Failure | Lost) -> bool:
        """Notes a response, and returns whether it belongs to a check."""
        self._has_worked = self._has_worked or isinstance(message, Success)
        if not self.has_sent(message):
            return False
        if message.id == f"{_ID}-{self._count}" and not self._answered.is_set():
            self._result = _CheckResult(code=code_of(message))
            self._answered.set()
        return True

    async def is_refused_too(self, method: str | None, *, is_404: bool = False) -> bool:
        """After a 4xx for `method`, returns whether the server refuses all of the session."""
        result = await self._check("ping" if method == "tools/list" else "tools/list")
        return result.refused and (is_404 or self._is_worth_replacing)

    def claim_turn(self) -> bool:
        """Returns whether `fails_too` may be called now."""
        if is_due := trio.current_time() >= self._due_at:
            self._due_at = math.inf
        return is_due

    async def fails_too(self, code: int) -> bool:
        """After another error for a call, returns whether the whole session gets that one."""
        # Some servers answer a ping even before `initialize`.
        return (await self._check("tools/list")).code == code and self._is_worth_replacing

    @property
    def _is_worth_replacing(self) -> bool:
        return self._has_worked or trio.current_time() - self._opened_at >= MIN_AGE

    async def _check(self, method: str) -> _CheckResult:
        """Requests that fail together share one check, which begins after they have failed."""
        count = self._count
        async with self._one_at_a_time:
            if self._last_finished <= count:
                self._count += 1
                self._result, self._answered = _CheckResult(), trio.Event()
                try:
                    with trio.move_on_after(_TIMEOUT):
                        await self._post(Request(f"{_ID}-{self._count}", method, {}))
                        await self._answered.wait()
                except (Refused, Forbidden, Unauthorized):
                    self._result = _CheckResult(refused=True)
                except (ConnectionFailed, Unreachable):
                    pass  # That says nothing of the session.
                self._answered.set()
                self._last_finished = self._count
            self._due_at = trio.current_time() + MIN_INTERVAL
            return self._result
