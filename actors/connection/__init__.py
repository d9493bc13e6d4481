"""One actor for each server: it connects, stays connected, and carries the calls."""

from actors.scrubbing import scrub

from .actor import Connection
from .handshake import ServerInfo
from .lifecycle import (
    Cause,
    Connected,
    Disabled,
    Failed,
    Idle,
    LinkState,
    NeedsAuth,
    Pending,
    cause_of,
)
from .limits import ConnectLimits
from .messages import (
    Call,
    Cancel,
    ChannelNotification,
    ClientContext,
    CredentialsChanged,
    Disable,
    Enable,
    EnsureConnected,
    InputRequest,
    InputRequestCancelled,
    Notify,
    OwnCall,
    Owner,
    OwnerLeft,
    ReadStderr,
    Recipient,
    Reconnect,
    Report,
    RootsChanged,
    ServerListChanged,
    ServerMessage,
    StateChanged,
    Subscribe,
    SubscriptionsLost,
)
from .pool import Pool
from .server_requests import configured_roots
from .spec import OpenLink, ServerSpec
from .statistics import ConnectionStatistics

__all__ = [
    "Call",
    "Cancel",
    "Cause",
    "ChannelNotification",
    "ClientContext",
    "ConnectLimits",
    "Connected",
    "Connection",
    "ConnectionStatistics",
    "CredentialsChanged",
    "Disable",
    "Disabled",
    "Enable",
    "EnsureConnected",
    "Failed",
    "Idle",
    "InputRequest",
    "InputRequestCancelled",
    "LinkState",
    "NeedsAuth",
    "Notify",
    "OpenLink",
    "OwnCall",
    "Owner",
    "OwnerLeft",
    "Pending",
    "Pool",
    "ReadStderr",
    "Recipient",
    "Reconnect",
    "Report",
    "RootsChanged",
    "ServerInfo",
    "ServerListChanged",
    "ServerMessage",
    "ServerSpec",
    "StateChanged",
    "Subscribe",
    "SubscriptionsLost",
    "cause_of",
    "configured_roots",
    "scrub",
]
