"""The sessions of legacy HTTP clients. An idle one expires, or gives way when room is needed."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial

import attrs
import trio

from actors import errors
from actors.kernel import Published

from ..client import Client
from ..settings import EndpointSettings


@attrs.define(eq=False)
class HttpSession:
    id: str
    client: Client
    size: int  # Of its `initialize`, which the client's context keeps.
    open_responses: int = 0


class HttpSessions:
    def __init__(
        self, settings: Published[EndpointSettings], on_end: Callable[[Client], None]
    ) -> None:
        self._settings = settings
        self._on_end = on_end
        self._by_id: dict[str, HttpSession] = {}
        self._idle_since: OrderedDict[HttpSession, float] = OrderedDict()  # Longest idle first.

    def create(self, client: Client, size: int) -> HttpSession:
        """Raises RpcError if there is no room."""
        if not client.shares.sessions.take():
            raise errors.share_used("`limits.sessions`, and none of its sessions is idle")
        if not client.shares.memory.take(size):
            client.shares.sessions.give_back()
            raise errors.share_used(errors.MEMORY)
        session = HttpSession(secrets.token_hex(16), client, size)
        self._by_id[session.id] = session
        self._mark_idle(session)
        return session

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(list(self._by_id.values()))

    def get(self, id: str) -> HttpSession | None:
        return self._by_id.get(id)

    def mark_used(self, session: HttpSession) -> None:
        if not session.open_responses:
            self._mark_idle(session)

    def hold(self, session: HttpSession) -> None:
        """Keep a session from being idle while one of its responses is open."""
        session.open_responses += 1
        self._mark_in_use(session)

    def release(self, session: HttpSession) -> None:
        session.open_responses -= 1
        if not session.open_responses and session.id in self._by_id:
            self._mark_idle(session)

    def end(self, session: HttpSession) -> None:
        del self._by_id[session.id]
        self._mark_in_use(session)
        session.client.shares.sessions.give_back()
        session.client.shares.memory.give_back(session.size)
        self._on_end(session.client)

    def expire(self) -> None:
        oldest_allowed = trio.current_time() - self._settings.value.session_timeout
        while self._idle_since:
            session, since = next(iter(self._idle_since.items()))
            if since > oldest_allowed:
                return
            self.end(session)

    def _mark_idle(self, session: HttpSession) -> None:
        self._idle_since[session] = trio.current_time()
        self._idle_since.move_to_end(session)
        session.client.shares.sessions.mark_idle(session, partial(self.end, session))

    def _mark_in_use(self, session: HttpSession) -> None:
        self._idle_since.pop(session, None)
        session.client.shares.sessions.mark_in_use(session)
