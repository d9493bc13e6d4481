"""What others may send a connection, and what it tells them."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias

import attrs
from msgspec import Struct

from actors.kernel import Reply
from transports.jsonrpc import Fields, Notification
from transports.protocol import MODERN_VERSION, Era

from .lifecycle import LinkState


@attrs.frozen(eq=False)
class InputRequest:
    """An elicitation, a sampling or a request for roots, in the form of neither era."""

    method: str
    params: Fields
    reply: Reply[Fields]


@attrs.frozen
class InputRequestCancelled:
    question: InputRequest


ServerMessage: TypeAlias = Notification | InputRequest | InputRequestCancelled


class Recipient(Protocol):
    def hear(self, news: ServerMessage) -> None:
        """Pass something from the server on to a caller, without waiting."""


@attrs.frozen
class ClientContext:
    """What a caller has said of itself: once in the legacy era, with each request in the modern."""

    version: str
    capabilities: Fields = attrs.field(factory=dict)
    info: Fields = attrs.field(factory=dict)
    log_level: str | None = None
    # One of our own callers. It is asked questions the legacy way, but understands both eras.
    native: bool = False

    era: Era = attrs.field(init=False)

    @era.default
    def _era(self) -> Era:
        return Era.MODERN if self.version == MODERN_VERSION else Era.LEGACY

    @property
    def wanted_level(self) -> str | None:
        """A modern caller that names no level wants no log. A legacy one leaves it to us."""
        return self.log_level or (None if self.version == MODERN_VERSION else "info")


OUR_CONTEXT = ClientContext(MODERN_VERSION)


class Call(Struct, frozen=True, eq=False, kw_only=True, weakref=True):
    """A request in the form of neither era. The reply is a result, or an RpcError."""

    method: str
    params: Fields  # Without `_meta`.
    reply: Reply[Fields]
    meta: Fields = {}  # Without the protocol's own keys.
    client_context: ClientContext = OUR_CONTEXT
    recipient: Recipient | None = None  # For what the server says about this call.
    owner: Recipient | None = None  # The client: for what it says about no call.
    wants_progress: bool = False
    headers: Mapping[str, str] | None = None
    context: object = None  # For a server in this process.
    # Set to ask one particular link: such a call never waits for another, nor causes one.
    generation: int | None = None


@attrs.frozen(eq=False, kw_only=True)
class Subscribe:
    """Tell the audience of each update to a resource, across reconnects, until cancelled."""

    uri: str
    recipient: Recipient
    owner: Recipient
    client_context: ClientContext
    reply: Reply[None]


@attrs.frozen
class Cancel:
    request: Call | Subscribe


@attrs.frozen
class OwnerLeft:
    """A client has gone, and needs its own links no longer."""

    owner: Recipient


@attrs.frozen
class RootsChanged:
    owner: Recipient


@attrs.frozen(eq=False)
class EnsureConnected:
    """Connect as soon as a call would, and reply when that is done."""

    reply: Reply[None]


@attrs.frozen
class Notify:
    notification: Notification


@attrs.frozen
class Disable:
    pass


@attrs.frozen
class Enable:
    pass


@attrs.frozen
class Reconnect:
    pass


@attrs.frozen
class Retire:
    """Finish the calls that you have, then end."""


@attrs.frozen
class StateChanged:
    server: str
    state: LinkState


@attrs.frozen
class ServerListChanged:
    server: str
    capability: str


@attrs.frozen
class ChannelNotification:
    """From a channel."""

    server: str
    notification: Notification


Report: TypeAlias = StateChanged | ServerListChanged | ChannelNotification
