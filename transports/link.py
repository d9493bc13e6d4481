"""`Link`, the interface that every transport implements, and the ways in which a link can fail."""

import enum
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias

from msgspec import Struct

from .decoder import Decoded
from .jsonrpc import Id, Message, Response
from .quota import Share


class LinkClosed(Exception):
    """The link has ended, or could not be opened. The text says why."""

    def __init__(self, reason: str, *, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


class Unreachable(LinkClosed):
    """The server could not be reached, so nothing is known of which protocol it speaks."""


class Unauthorized(LinkClosed):
    """The server wants credentials that we lack."""


class Redial(LinkClosed):
    """The server did not take what was tried on this link. The next one tries something else."""


class Delivery(enum.Enum):
    """What is known of whether the server ran a request that got no response."""

    MAY_HAVE_RUN = enum.auto()
    DID_NOT_RUN = enum.auto()
    # It did not run, and the link is about to close. The next link may send it.
    TURNED_AWAY = enum.auto()
    # There was no room for it just now, at the server or on the way there.
    BUSY = enum.auto()


class Lost(Struct, frozen=True):
    """A notice that a request will get no response, although the link may stay open."""

    id: Id
    reason: str
    delivery: Delivery = Delivery.MAY_HAVE_RUN
    retry_after: float | None = None  # Seconds.
    status: int | None = None  # The HTTP status, if the server responded but not in JSON-RPC.

    @property
    def is_refusal(self) -> bool:
        """Whether the server objected to the request, and was not merely busy or out of reach."""
        return self.delivery is not Delivery.BUSY and 400 <= (self.status or 0) <= 500


Incoming: TypeAlias = Decoded | Lost


class Link(Protocol):
    """An ordered, two-way flow of messages with one peer."""

    @property
    def congested(self) -> bool:
        """Whether so much is waiting to be sent that new work should be refused."""

    @property
    def backlog(self) -> int:
        """How many bytes wait to be sent, if the link writes to a stream."""
        return 0

    @property
    def stderr(self) -> str:
        """The last few kilobytes of the peer's stderr, if it is a child process."""
        return ""

    def send(self, message: Message | list[Response], /) -> None:
        """Queue a message, without waiting. Raises LinkClosed once the link has closed."""

    async def receive(self) -> Incoming:
        """Wait for the next message. Raises LinkClosed after the last. Safe to cancel."""

    async def flush(self) -> None:
        """Wait until the `backlog` has been sent, or never will be."""
        return

    def keep_open(self, is_wanted: bool, /) -> None:
        """Say whether the peer has work that a new link could not reach, such as a task.

        While it has, a link that is not one connection outlasts the failures of its connections.
        """
        return

    def charge_to(self, memory: Share | None) -> None:
        """Count the bytes that the link holds in this share. The caller must end with None."""
        return


# Opens a new link each time. Leaving the block releases everything that the link held.
Dial: TypeAlias = Callable[[], AbstractAsyncContextManager[Link]]
