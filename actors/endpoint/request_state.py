"""Sealing ties an id to its principal, and a `requestState` to its toolset and request too."""

import base64
import hashlib
import hmac
import secrets
import time
from contextlib import suppress
from typing import Final

import msgspec
import trio

from actors.principal import Principal
from transports.jsonrpc import INVALID_PARAMS, RpcError, read, without

from .request import ClientRequest

LIFETIME: Final = 600.0


class RequestState(msgspec.Struct, array_like=True):
    """Holds either the key of a parked request or the server's own state."""

    parked: str | None = None
    of_server: str | None = None
    expires: float = 0.0


def invalid_state() -> RpcError:
    return RpcError(
        INVALID_PARAMS,
        "This requestState has expired, was used, or belongs to another request. "
        "Send the request again without it.",
    )


class Sealer:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def seal(self, state: RequestState, request: ClientRequest) -> str:
        state.expires = trio.current_time() + LIFETIME
        payload = base64.urlsafe_b64encode(msgspec.json.encode(state)).decode()
        return f"{payload}.{self._signature(payload, request)}"

    def open(self, request: ClientRequest) -> RequestState:
        """Raises RpcError."""
        sealed = read(request.params, "requestState", str) or ""
        payload, _, signature = sealed.partition(".")
        if hmac.compare_digest(signature.encode(), self._signature(payload, request).encode()):
            state = msgspec.json.decode(base64.urlsafe_b64decode(payload), type=RequestState)
            if trio.current_time() < state.expires:
                return state
        raise invalid_state()

    def new_id(self, principal: Principal) -> str:
        """Return an id that cannot be guessed. Later ones sort after earlier ones."""
        return self._sealed_id(f"{time.time_ns():016x}{secrets.token_hex(4)}", principal)

    def is_id_of(self, id: str, principal: Principal) -> bool:
        expected = self._sealed_id(id.partition("-")[0], principal)
        return hmac.compare_digest(id.encode(), expected.encode())

    def _sealed_id(self, name: str, principal: Principal) -> str:
        text = msgspec.json.encode([name, str(principal)])
        return f"{name}-{hmac.new(self._key, text, hashlib.sha256).hexdigest()[:32]}"

    def _signature(self, payload: str, request: ClientRequest) -> str:
        params = without(request.params, "_meta", "requestState", "inputResponses")
        sender = str(request.client.principal), request.client.toolset
        text = msgspec.json.encode([payload, sender, request.method, params])
        with suppress(msgspec.DecodeError, RecursionError):  # A client may reorder on the retry.
            text = msgspec.json.encode(msgspec.json.decode(text), order="sorted")
        return hmac.new(self._key, text, hashlib.sha256).hexdigest()
