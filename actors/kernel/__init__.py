"""What every actor is made of. Nothing here knows of MCP."""

from .actor import Actor, Timer
from .mailbox import Busy, Mailbox, Stopped
from .reply import Reply
from .supervisor import Child, GaveUp, RestartBudget, background, keep, leaves, supervise

__all__ = [
    "Actor",
    "Busy",
    "Child",
    "GaveUp",
    "Mailbox",
    "Reply",
    "RestartBudget",
    "Stopped",
    "Timer",
    "background",
    "keep",
    "leaves",
    "supervise",
]
