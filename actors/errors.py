"""The errors that the runtime itself gives a caller. Their codes lie outside the reserved range."""

from typing import Final

from transports.jsonrpc import RpcError

UNAVAILABLE: Final = -31001
INTERRUPTED: Final = -31002
TIMED_OUT: Final = -31003
BUSY: Final = -31004
CANCELLED: Final = -31005
UNANSWERABLE: Final = -31006

# The limits that `share_used` names in several places.
MEMORY: Final = "`limits.memory_mb`"
CONNECTIONS: Final = "the connections (see `ulimit -n`)"


class UnknownName(RpcError):
    """No tool or prompt has this name, or the rules hide it. The library raises NotFound for it."""


def unavailable(server: str, reason: str) -> RpcError:
    return RpcError(UNAVAILABLE, f"Server {server} is not available: {reason}")


def interrupted(server: str, reason: str) -> RpcError:
    return RpcError(
        INTERRUPTED,
        f"Server {server} did not answer: {reason.rstrip('.')}. "
        "The request may have run, so it was not sent again.",
    )


def timed_out(server: str, seconds: float) -> RpcError:
    return RpcError(TIMED_OUT, f"Server {server} gave no answer or progress for {seconds:g} s.")


def busy(what: str) -> RpcError:
    return RpcError(BUSY, f"{what} is busy. The request did not run; try again shortly.")


def server_busy(server: str, reason: str, retry_after: float | None) -> RpcError:
    when = "shortly" if retry_after is None else f"in {retry_after:g} s"
    data = None if retry_after is None else {"retryAfterSeconds": retry_after}
    return RpcError(BUSY, f"Server {server} is busy: {reason}. Try again {when}.", data)


def share_used(limit: str) -> RpcError:
    return RpcError(
        BUSY,
        f"The runtime is busy: this client has used its share of {limit}. "
        "The request did not run; try again when earlier ones have ended.",
    )


def result_dropped() -> RpcError:
    return RpcError(
        INTERRUPTED,
        f"The request ran, but its result does not fit in this client's share of {MEMORY}. "
        "Read earlier results first, or raise that limit.",
    )


def cancelled() -> RpcError:
    return RpcError(CANCELLED, "The request was cancelled.")


def unanswerable(reason: str) -> RpcError:
    return RpcError(UNANSWERABLE, reason)


def unattributable(server: str) -> RpcError:
    return unanswerable(
        f"Server {server} asked a question, and the runtime cannot tell which client it is for. "
        'Set isolation = "client" for that server.'
    )


def is_ours(error: RpcError) -> bool:
    """Whether the runtime made this error on the way to the server, and not the server itself."""
    return CANCELLED <= error.code <= UNAVAILABLE
