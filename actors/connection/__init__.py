"""One actor for each server: it connects, stays connected, and carries the calls."""

from .actor import Connection
from .handshake import Greeting
from .lifecycle import Cause, Connected, Disabled, Failed, Idle, NeedsAuth, Pending, State, cause_of
from .messages import (
    Audience,
    Call,
    Cancel,
    Disable,
    Enable,
    Leave,
    ListChanged,
    News,
    Pushed,
    Question,
    Reconnect,
    Report,
    RootsChanged,
    StateChanged,
    Tell,
    Terms,
    Wake,
    Watch,
    Withdrawn,
)
from .pool import Pool
from .server_requests import configured_roots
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
    "Idle",
    "Leave",
    "ListChanged",
    "NeedsAuth",
    "News",
    "Pending",
    "Pool",
    "Pushed",
    "Question",
    "Reconnect",
    "Report",
    "RootsChanged",
    "ServerSpec",
    "State",
    "StateChanged",
    "Tell",
    "Terms",
    "Wake",
    "Watch",
    "Windows",
    "Withdrawn",
    "cause_of",
    "configured_roots",
    "scrub",
]
