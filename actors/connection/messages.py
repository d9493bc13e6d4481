"""The messages that others may send a connection, and those that it sends them."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Final, TypeAlias

import attrs
from msgspec import Struct

from actors.kernel import Reply
from actors.principal import Principal
from transports.jsonrpc import Fields, Notification
from transports.protocol import MODERN_VERSION, Era

from .lifecycle import LinkState
from .statistics import ConnectionStatistics

# What a server sends toward a client.


@attrs.frozen(eq=False)
class InputRequest:
    """An elicitation, a sampling request or a request for roots, in the form of neither era."""

    method: str
    params: Fields
    reply: Reply[Fields]


@attrs.frozen
class InputRequestCancelled:
    input_request: InputRequest


ServerMessage: TypeAlias = Notification | InputRequest | InputRequestCancelled

# The connection calls this, so it may only post the message to whoever will handle it.
Recipient: TypeAlias = Callable[[ServerMessage], None]


# Who a call is from.


@attrs.frozen(eq=False)
class Owner:
    """One client, as connections know it. An isolated server opens a link for each owner."""

    principal: Principal
    recipient: Recipient  # For what the server sends outside any call.


@attrs.frozen
class ClientContext:
    """What a client says of itself: once in the legacy era, and with each request in the modern."""

    version: str
    capabilities: Fields = attrs.field(factory=dict)
    info: Fields = attrs.field(factory=dict)
    log_level: str | None = None
    # The library and the console. They are asked for input the legacy way, but read both eras.
    native: bool = False

    era: Era = attrs.field(init=False)

    @era.default
    def _era(self) -> Era:
        return Era.MODERN if self.version == MODERN_VERSION else Era.LEGACY

    @property
    def wanted_level(self) -> str | None:
        """A modern client that names no level wants no log. A legacy one leaves it to us."""
        return self.log_level or (None if self.version == MODERN_VERSION else "info")


_OUR_CONTEXT: Final = ClientContext(MODERN_VERSION)


# What others send a connection.


class Call(Struct, frozen=True, eq=False, kw_only=True, weakref=True):
    """A request in the form of neither era. The reply is a result, or an RpcError."""

    method: str
    params: Fields  # Without `_meta`.
    reply: Reply[Fields]
    meta: Fields = {}  # Without the protocol's own keys.
    client_context: ClientContext = _OUR_CONTEXT
    recipient: Recipient | None = None  # For what the server sends about this call.
    owner: Owner | None = None
    wants_progress: bool = False
    headers: Mapping[str, str] | None = None
    caller: object = None  # What a built-in tool is told of who calls it.

    is_from_client: ClassVar[bool] = True


class OwnCall(Call, frozen=True, eq=False, kw_only=True):
    """A request of the runtime's own. It is for one link, and never waits for another."""

    generation: int

    is_from_client: ClassVar[bool] = False


@attrs.frozen(eq=False, kw_only=True)
class Subscribe:
    """Send the recipient each update of a resource, across reconnects, until cancelled."""

    uri: str
    recipient: Recipient
    owner: Owner
    client_context: ClientContext
    reply: Reply[None]


@attrs.frozen
class Cancel:
    request: Call | Subscribe


@attrs.frozen
class OwnerLeft:
    """A client has gone, and needs its own links no longer."""

    owner: Owner


@attrs.frozen
class RootsChanged:
    owner: Owner


@attrs.frozen(eq=False)
class EnsureConnected:
    """Connect as soon as a call would, and reply when that is done."""

    reply: Reply[None]


@attrs.frozen
class Notify:
    """Send a notification on the main link, if that is open."""

    notification: Notification


@attrs.frozen
class ReadStderr:
    """Reply with the end of the running server's stderr. A stopped one's is in its state."""

    reply: Reply[str]


@attrs.frozen
class CredentialsChanged:
    """Someone has logged in or out, so links that failed are worth another attempt."""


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
    """Finish the calls in progress, then end."""


@attrs.frozen
class CountEarlierCalls:
    """Count the calls that a predecessor finished after it was replaced."""

    before: ConnectionStatistics
    after: ConnectionStatistics


# What a connection reports.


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
    server: str
    notification: Notification


@attrs.frozen
class SubscriptionsLost:
    """The connection was restarted, and no longer knows who had subscribed."""

    server: str


Report: TypeAlias = StateChanged | ServerListChanged | ChannelNotification | SubscriptionsLost
