"""The keeper, which knows of sessions beyond this run of the endpoint, by files or a store."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from actors.principal import Principal

from ..active_requests import Waiting
from ..client import Client
from ..dispatcher import MethodHandler
from ..http.responder import HttpResponder
from ..request import ClientRequest
from .ids import SessionFacts


class KeptSession(Protocol):
    """A session, for as long as this run of the endpoint holds it."""

    def change(self, handler: MethodHandler, request: ClientRequest) -> Waiting | None:
        """Handle a request that sets its log level or changes its subscriptions."""

    def open_stream(self, stream: HttpResponder, headers: dict[str, str]) -> None:
        """`headers` are those of the GET."""

    def release(self) -> None: ...


class SessionKeeper(Protocol):
    home: str  # Of the sessions that are opened here.
    # Whether others serve the same sessions. Then one that is idle here may be in use there.
    is_shared: bool

    def start(self) -> None: ...

    def is_live(self, facts: SessionFacts, principal: Principal) -> bool | None:
        """Say whether a session that is not held goes on. None means that `look_up` must tell."""

    async def look_up(self, facts: SessionFacts, principal: Principal) -> bool:
        """Raises RpcError."""

    def keep(self, facts: SessionFacts, client: Client, *, is_new: bool) -> KeptSession: ...

    def end(self, key: str, principal: Principal) -> None:
        """Record that a session has ended, now or as soon as that can be done."""

    async def end_now(self, key: str, principal: Principal) -> None:
        """Return once that is recorded. Raises RpcError."""

    def reconfigured(self) -> None: ...

    def tick(self, last_uses: Iterable[tuple[str, float]]) -> None:
        """`last_uses` has each session that is held, by its key."""

    def stop(self, last_uses: Iterable[tuple[str, float]]) -> None: ...


def change_session(
    sessions: Mapping[Client, KeptSession], handler: MethodHandler, request: ClientRequest
) -> Waiting | None:
    session = sessions.get(request.client)
    return session.change(handler, request) if session else handler(request)
