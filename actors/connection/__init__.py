"""One actor for each server: it connects, stays connected, and carries the calls."""

from .actor import Connection
from .handshake import Greeting
from .lifecycle import Cause, Connected, Disabled, Failed, NeedsAuth, Pending, State
from .messages import (
    Audience,
    Call,
    Cancel,
    Disable,
    Enable,
    ListChanged,
    News,
    Report,
    StateChanged,
    Terms,
    Wake,
)
from .pool import Pool
from .spec import ServerSpec, Windows, scrub

__all__ = [
    "Audience",
    "Call",
    "Cancel",
    "Cause",
    "Connected",
    "Connection",
    "Disable",
    "Disabled",
    "Enable",
    "Failed",
    "Greeting",
    "ListChanged",
    "NeedsAuth",
    "News",
    "Pending",
    "Pool",
    "Report",
    "ServerSpec",
    "State",
    "StateChanged",
    "Terms",
    "Wake",
    "Windows",
    "scrub",
]
