"""The errors that the runtime itself gives a caller."""

from typing import Final

import outcome

from transports.jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND, Fields, RpcError, read

from .codes import BUSY as BUSY
from .codes import CANCELLED as CANCELLED
from .codes import INTERRUPTED as INTERRUPTED
from .codes import TIMED_OUT as TIMED_OUT
from .codes import UNANSWERABLE as UNANSWERABLE
from .codes import UNAVAILABLE as UNAVAILABLE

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


def issuer_unavailable(retry_after: float) -> RpcError:
    return RpcError(
        BUSY,
        "The token cannot be checked, because its issuer's keys cannot be fetched. "
        f"The request did not run; try again in {retry_after:g} s.",
        {"retryAfterSeconds": retry_after},
    )


def store_unavailable(cause: object) -> RpcError:
    return RpcError(
        BUSY,
        f"This request needs the cluster's store, which is not available: {cause}. "
        "The request did not run; try again shortly.",
    )


def not_passed(cause: object) -> RpcError:
    return RpcError(
        BUSY,
        f"The request could not be passed to its replica: {cause}. "
        "It did not run; try again shortly.",
    )


def home_gone(cause: object, what: str, remedy: str) -> RpcError:
    return RpcError(INTERRUPTED, f"The replica that holds this {what} is lost: {cause}. {remedy}")


def home_lost(cause: object) -> RpcError:
    return RpcError(
        INTERRUPTED,
        f"The replica that was serving this request is lost: {cause}. "
        "The request may have run, so it was not sent again.",
    )


def share_used(limit: str) -> RpcError:
    return RpcError(
        BUSY,
        f"The runtime is busy: this client has used its share of {limit}. "
        "The request did not run; try again when earlier ones have ended.",
    )


def too_many_tasks() -> RpcError:
    return RpcError(
        BUSY,
        "The runtime is busy: this client has used its share of `limits.tasks`. The request did "
        "not run; read the results of earlier tasks, or cancel some, and try again.",
    )


def result_dropped() -> RpcError:
    return RpcError(
        INTERRUPTED,
        f"The request ran, but its result does not fit in this client's share of {MEMORY}. "
        "Read earlier results first, or raise that limit.",
    )


def cancelled() -> RpcError:
    return RpcError(CANCELLED, "The request was cancelled.")


def no_task(refusal: Fields) -> RpcError:
    """Return a tool's error result as an error, for a client that has asked for a task."""
    texts = (read(block, "text", str) for block in read(refusal, "content", list[Fields]) or ())
    return RpcError(INVALID_REQUEST, " ".join(filter(None, texts)))


def task_cancelled(server: str, said: str | None) -> RpcError:
    return RpcError(CANCELLED, f"Server {server} cancelled the task. {said or ''}".rstrip())


def task_lost(server: str, reason: str) -> RpcError:
    return RpcError(
        INTERRUPTED,
        f"The task at server {server} was lost: {reason.rstrip('.')}. "
        "It may have run in part, so it was not started again.",
    )


def unsupported(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"The client does not support this {method[:100]}.")


def needs_answer(server: str, error: RpcError) -> RpcError:
    return unanswerable(f"Server {server} needs an answer from the client: {error}")


def unanswerable(reason: str) -> RpcError:
    return RpcError(UNANSWERABLE, reason)


def no_stream() -> RpcError:
    return unanswerable("The client has no stream open for a question.")


def unattributable(server: str) -> RpcError:
    return unanswerable(
        f"Server {server} asked a question, and the runtime cannot tell which client it is for. "
        'Set isolation = "client" for that server.'
    )


def answer_in(result: outcome.Maybe[Fields]) -> Fields | RpcError:
    """Return what a reply was settled with. An actor that has stopped counts as a cancellation."""
    if isinstance(result, outcome.Value):
        return result.value
    return result.error if isinstance(result.error, RpcError) else cancelled()


def is_ours(error: RpcError) -> bool:
    """Whether the runtime made this error on the way to the server, and not the server itself."""
    return CANCELLED <= error.code <= UNAVAILABLE
