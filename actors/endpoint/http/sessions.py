"""The sessions of legacy HTTP clients: capped, and expired when idle."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Final

import attrs
import trio

from actors.kernel import Published

from ..client import Client
from ..settings import EndpointSettings

# Most clients vanish without ending their session. At the cap, one idle this long makes room.
EVICTABLE_AFTER: Final = 60.0


@attrs.define(eq=False)
class HttpSession:
    id: str
    client: Client
    open_responses: int = 0


class HttpSessions:
    def __init__(
        self, settings: Published[EndpointSettings], on_end: Callable[[Client], None]
    ) -> None:
        self._settings = settings
        self._on_end = on_end
        self._by_id: dict[str, HttpSession] = {}
        self._idle_since: OrderedDict[HttpSession, float] = OrderedDict()  # Longest idle first.

    def create(self, client: Client) -> HttpSession | None:
        """Return None if there is no room."""
        if len(self._by_id) >= self._settings.value.max_sessions and not self._end_idle(
            EVICTABLE_AFTER
        ):
            return None
        session = HttpSession(secrets.token_hex(16), client)
        self._by_id[session.id] = session
        self._idle_since[session] = trio.current_time()
        return session

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(list(self._by_id.values()))

    def find(self, id: str) -> HttpSession | None:
        if (session := self._by_id.get(id)) and session in self._idle_since:
            self._idle_since[session] = trio.current_time()
            self._idle_since.move_to_end(session)
        return session

    def hold(self, session: HttpSession) -> None:
        """Keep a session from being idle while one of its responses is open."""
        session.open_responses += 1
        self._idle_since.pop(session, None)

    def release(self, session: HttpSession) -> None:
        session.open_responses -= 1
        if not session.open_responses and session.id in self._by_id:
            self._idle_since[session] = trio.current_time()

    def end(self, session: HttpSession) -> None:
        del self._by_id[session.id]
        self._idle_since.pop(session, None)
        self._on_end(session.client)

    def expire(self) -> None:
        while self._end_idle(self._settings.value.session_timeout):
            pass

    def _end_idle(self, seconds: float) -> bool:
        for session, since in self._idle_since.items():
            if trio.current_time() - since < seconds:
                break
            self.end(session)
            return True
        return False
