"""What every actor is made of. Nothing here knows of MCP."""

from .actor import Actor, Handle
from .mailbox import Mailbox, Stopped
from .published import Published
from .reply import PendingReply, Reply
from .scheduler import Scheduler, Timer
from .supervisor import Child, GaveUp, RestartPolicy, background, keep_running, leaves, supervise

__all__ = [
    "Actor",
    "Child",
    "GaveUp",
    "Handle",
    "Mailbox",
    "PendingReply",
    "Published",
    "Reply",
    "RestartPolicy",
    "Scheduler",
    "Stopped",
    "Timer",
    "background",
    "keep_running",
    "leaves",
    "supervise",
]
