"""One actor for each server: it connects, stays connected, and carries the calls."""

from .actor import Connection
from .backchannel import configured_roots
from .handshake import Greeting
from .lifecycle import Cause, Connected, Disabled, Failed, NeedsAuth, Pending, State
from .messages import (
    Audience,
    Call,
    Cancel,
    Disable,
    Enable,
    Leave,
    ListChanged,
    News,
    Question,
    Report,
    RootsChanged,
    StateChanged,
    Terms,
    Wake,
    Watch,
    Withdrawn,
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
    "Leave",
    "ListChanged",
    "NeedsAuth",
    "News",
    "Pending",
    "Pool",
    "Question",
    "Report",
    "RootsChanged",
    "ServerSpec",
    "State",
    "StateChanged",
    "Terms",
    "Wake",
    "Watch",
    "Windows",
    "Withdrawn",
    "configured_roots",
    "scrub",
]
