"""The `requestState` that we hand a modern client: good for one caller, one request, one while."""

import base64
import hashlib
import hmac
import secrets
from contextlib import suppress
from typing import Final

import msgspec
import trio

from transports.jsonrpc import INVALID_PARAMS, RpcError, read, without

from .request import ClientRequest

LIFETIME: Final = 600.0


class RequestState(msgspec.Struct, array_like=True):
    parked: str | None = None  # The ticket of a parked exchange,
    inner: str | None = None  # or the server's own state.
    expires: float = 0.0


def stale() -> RpcError:
    return RpcError(
        INVALID_PARAMS,
        "This requestState has expired, was used, or belongs to another request. "
        "Send the request again without it.",
    )


class Sealer:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def seal(self, state: RequestState, exchange: ClientRequest) -> str:
        state.expires = trio.current_time() + LIFETIME
        payload = base64.urlsafe_b64encode(msgspec.json.encode(state)).decode()
        return f"{payload}.{self._signature(payload, exchange)}"

    def open(self, exchange: ClientRequest) -> RequestState:
        """Raises RpcError."""
        sealed = read(exchange.request.params, "requestState", str) or ""
        payload, _, signature = sealed.partition(".")
        if hmac.compare_digest(signature.encode(), self._signature(payload, exchange).encode()):
            state = msgspec.json.decode(base64.urlsafe_b64decode(payload), type=RequestState)
            if trio.current_time() < state.expires:
                return state
        raise stale()

    def _signature(self, payload: str, exchange: ClientRequest) -> str:
        request = exchange.request
        params = without(request.params, "_meta", "requestState", "inputResponses")
        text = msgspec.json.encode(
            [payload, str(exchange.client.principal), request.method, params]
        )
        with suppress(msgspec.DecodeError, RecursionError):  # A client may reorder on the retry.
            text = msgspec.json.encode(msgspec.json.decode(text), order="sorted")
        return hmac.new(self._key, text, hashlib.sha256).hexdigest()
