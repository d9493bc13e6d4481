"""Containing an unexpected exception, so that it ends one link and nothing else."""

import logging
import traceback
from collections.abc import Awaitable, Callable

from .link import LinkClosed

logger = logging.getLogger(__name__)


def log_unexpected(what: str, error: BaseException) -> str:
    """Logs where an exception was raised, and returns a short description of it.

    Both leave out the exception's own text, which may quote a token that we do not know of yet.
    """
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    description = type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        description += f": {error.strerror}"
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.error("%s failed with %s\n%s", what, description, frames)
    return description


def link_failure(error: Exception) -> LinkClosed:
    """Logs an unexpected exception in a link's task, and returns the reason to end the link."""
    description = log_unexpected("A link's task", error)
    return LinkClosed(f"its link failed unexpectedly ({description}); see the runtime's log")


async def run_link_task(
    task: Callable[[], Awaitable[object]], close: Callable[[LinkClosed], object]
) -> None:
    """Runs one of a link's own tasks, and closes the link if that raises."""
    try:
        await task()
    except Exception as error:
        close(link_failure(error))
