"""The program's `before_call` and `after_call`, as hooks of the endpoint."""

from collections.abc import Awaitable, Callable, Container
from contextvars import ContextVar
from functools import partial
from typing import Any, Final, get_args

import trio

from actors.endpoint.settings import CallHook, HookPhase

TIMEOUT: Final = 10.0

# Tasks that a function starts inherit this, and may outlive it. So it says when the function ends.
_ended: Final = ContextVar[trio.Event | None]("ended", default=None)


def hooks_among(given: Container[str], run: Callable[..., Awaitable[Any]]) -> tuple[CallHook, ...]:
    """`run` calls a handler by its name."""
    return tuple(
        CallHook(
            name=name,
            phase=phase,
            target=partial(_ask, partial(run, name)),
            tools=None,
            timeout=TIMEOUT,
            allows_on_error=False,
        )
        for phase in get_args(HookPhase)
        if (name := f"{phase}_call") in given
    )


def is_in_hook() -> bool:
    return (ended := _ended.get()) is not None and not ended.is_set()


async def _ask(function: Callable[..., Awaitable[Any]], call: dict[str, Any]) -> object:
    token = _ended.set(ended := trio.Event())
    try:
        answer = await function(call)
    except SystemExit as error:  # It would end the endpoint, and every other call.
        raise RuntimeError("The function tried to exit.") from error
    finally:
        ended.set()
        _ended.reset(token)
    if isinstance(answer, bool):
        return {"action": "allow" if answer else "deny"}
    return answer
