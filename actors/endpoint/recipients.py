"""Recipients: the functions by which other actors pass the endpoint a server's messages."""

import logging
from collections.abc import Callable
from functools import partial

from actors.connection import InputRequest, Recipient, ServerMessage
from actors.kernel import Scheduler
from transports.jsonrpc import internal_error

logger = logging.getLogger(__name__)


def make_recipient(scheduler: Scheduler, handle: Callable[[ServerMessage], None]) -> Recipient:
    """Return a recipient that has the endpoint call `handle`, and survive an exception in it."""
    return scheduler.via_mailbox(partial(_handle_alone, handle))


def _handle_alone(handle: Callable[[ServerMessage], None], message: ServerMessage) -> None:
    try:
        handle(message)
    except Exception:  # One server's odd message must not cost the clients their sessions.
        logger.exception("A server's message could not be passed on")
        if isinstance(message, InputRequest) and not message.reply.settled:
            message.reply.fail(internal_error())
