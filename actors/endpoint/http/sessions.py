"""The sessions of legacy HTTP clients that this run of the endpoint holds.

One that it does not hold is taken up from its id, if the keeper says that it goes on. An idle one
expires, or gives way when room is needed. In a cluster, that only makes this replica let go of it.
"""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeAlias

import attrs
import trio

from actors import errors
from actors.connection import ClientContext
from actors.kernel import Published
from actors.principal import Principal
from transports.jsonrpc import RpcError, size_of

from ..client import Client, SessionName
from ..clients import Clients
from ..request import size_of_context
from ..sessions.ids import SessionFacts, open_id, seal_id
from ..sessions.keeper import KeptSession, SessionKeeper
from ..settings import EndpointSettings
from .modern_clients import HttpSender

LookUp: TypeAlias = Callable[[Callable[[], None]], Awaitable[None]]


@attrs.define(eq=False)
class HttpSession:
    id: str
    key: str  # Short, and the same on every replica. Unlike the id, it gives no access.
    client: Client
    kept: KeptSession
    size: int  # Of its `initialize`, which the client's context keeps.
    open_responses: int = 0


class LookUpNeeded(Exception):
    """Whether a session goes on is not known. `look_up` finds out, and calls back to ask again."""

    def __init__(self, look_up: LookUp) -> None:
        self.look_up = look_up


class HttpSessions:
    def __init__(
        self,
        settings: Published[EndpointSettings],
        clients: Clients,
        kept: dict[Client, KeptSession],
        make_keeper: Callable[[Callable[[str], None]], SessionKeeper],
    ) -> None:
        """The keeper is given the function that lets go of a session which has ended elsewhere."""
        self._settings = settings
        self._clients = clients
        self._kept = kept
        self._keeper = make_keeper(self._let_go_of_key)
        self._by_id: dict[str, HttpSession] = {}
        self._by_key: dict[str, HttpSession] = {}
        self._idle_since: OrderedDict[HttpSession, float] = OrderedDict()  # Longest idle first.
        self._looked_up: dict[str, bool | RpcError] = {}

    def start(self) -> None:
        self._keeper.start()

    def create(self, sender: HttpSender, context: ClientContext, size: int) -> HttpSession:
        """Raises RpcError if there is no room."""
        facts = SessionFacts.new(self._keeper.home, sender.principal, context)
        id = seal_id(facts, *sender, self._settings.value)
        if self._keeper.is_shared:
            context = facts.context()  # Every replica must treat the client alike.
        return self._hold_session(id, facts, self._clients.create(*sender, context), size, True)

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(list(self._by_id.values()))

    def find(self, id: str, sender: HttpSender) -> HttpSession | None:
        """Return a session if it is this sender's. Raises RpcError, or LookUpNeeded."""
        if (session := self._by_id.get(id)) is None:
            return self._take_up(id, sender)
        before, now = session.client.principal, sender.principal
        if before.name != now.name and now.is_same_person(before):
            self.end(session)  # Else its stream and calls would keep the old rights.
        return session if session.client.is_of(*sender) else None

    def mark_used(self, session: HttpSession) -> None:
        if not session.open_responses:
            self._mark_idle(session)

    def hold(self, session: HttpSession) -> None:
        """Keep a session from being idle while one of its responses is open."""
        session.open_responses += 1
        self._mark_in_use(session)

    def release(self, session: HttpSession) -> None:
        session.open_responses -= 1
        if not session.open_responses and self._by_id.get(session.id) is session:
            self._mark_idle(session)

    def end(self, session: HttpSession) -> None:
        self._let_go(session)
        self._keeper.end(session.key, session.client.principal)

    async def delete(self, session: HttpSession) -> None:
        """End a session, and return once that is sure to last. Raises RpcError."""
        await self._keeper.end_now(session.key, session.client.principal)
        self._let_go_of_key(session.key)

    def reconfigured(self) -> None:
        self._keeper.reconfigured()
        self._keeper.tick(self._last_uses())

    def tick(self) -> None:
        oldest_allowed = trio.current_time() - self._settings.value.session_timeout
        while self._idle_since:
            session, since = next(iter(self._idle_since.items()))
            if since > oldest_allowed:
                break
            self._give_way(session)
        self._keeper.tick(self._last_uses())

    def stop(self) -> None:
        self._keeper.stop(self._last_uses())
        for session in self:
            self._let_go(session)

    def _take_up(self, id: str, sender: HttpSender) -> HttpSession | None:
        principal, keeper = sender.principal, self._keeper
        if (facts := open_id(id, *sender, self._settings.value)) is None:
            return None
        is_live = self._looked_up.get(facts.key, keeper.is_live(facts, principal))
        if isinstance(is_live, RpcError):
            raise is_live
        if is_live is None:
            raise LookUpNeeded(partial(self._look_up, facts, principal))
        if is_live and facts.entry != principal.name:
            keeper.end(facts.key, principal)
        elif is_live:
            context = facts.context()
            size = len(id) + size_of(context.capabilities)
            client = self._clients.create(*sender, context)
            return self._hold_session(id, facts, client, size, False)
        return None

    async def _look_up(
        self, facts: SessionFacts, principal: Principal, ask_again: Callable[[], None]
    ) -> None:
        try:
            self._looked_up[facts.key] = await self._keeper.look_up(facts, principal)
        except RpcError as error:
            self._looked_up[facts.key] = error
        try:
            ask_again()
        finally:
            del self._looked_up[facts.key]

    def _hold_session(
        self, id: str, facts: SessionFacts, client: Client, size: int, is_new: bool
    ) -> HttpSession:
        assert client.context
        size += size_of_context(client.context)
        if not client.shares.sessions.take():
            raise errors.share_used("`limits.sessions`, and none of its sessions is idle")
        if not client.shares.memory.take(size):
            client.shares.sessions.give_back()
            raise errors.share_used(errors.MEMORY)
        client.session = SessionName(facts.key, facts.home)
        kept = self._kept[client] = self._keeper.keep(facts, client, is_new=is_new)
        session = HttpSession(id, facts.key, client, kept, size)
        self._by_id[id] = self._by_key[facts.key] = session
        self._mark_idle(session)
        return session

    def _give_way(self, session: HttpSession) -> None:
        if self._keeper.is_shared:
            self._let_go(session)
        else:
            self.end(session)

    def _let_go_of_key(self, key: str) -> None:
        if session := self._by_key.get(key):
            self._let_go(session)

    def _let_go(self, session: HttpSession) -> None:
        del self._by_id[session.id], self._by_key[session.key]
        self._kept.pop(session.client).release()
        self._mark_in_use(session)
        session.client.shares.sessions.give_back()
        session.client.shares.memory.give_back(session.size)
        self._clients.end(session.client)

    def _last_uses(self) -> Iterator[tuple[str, float]]:
        now = trio.current_time()
        return ((each.key, self._idle_since.get(each, now)) for each in self._by_id.values())

    def _mark_idle(self, session: HttpSession) -> None:
        self._idle_since[session] = trio.current_time()
        self._idle_since.move_to_end(session)
        session.client.shares.sessions.mark_idle(session, partial(self._give_way, session))

    def _mark_in_use(self, session: HttpSession) -> None:
        self._idle_since.pop(session, None)
        session.client.shares.sessions.mark_in_use(session)
