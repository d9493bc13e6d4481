"""Sealing ties a `requestState` to its principal, toolset and request, and names its home."""

import base64
import re
import time
from contextlib import suppress
from typing import Final

import msgspec

from transports.jsonrpc import INVALID_PARAMS, RpcError, read, without

from .handles import Handles
from .request import ClientRequest

LIFETIME: Final = 600.0
_PURPOSE: Final = "requestState"
_SIGNATURE: Final = re.compile("[0-9a-f]{32}")


class RequestState(msgspec.Struct, array_like=True):
    """Holds either the key of a parked request or the server's own state, if that gave one."""

    parked: str | None = None
    of_server: str | None = None
    needs_home: bool = True  # False if any replica reaches the server that made it.
    is_counted: bool = False  # Whether a rate limit at its home expects the retry.
    home: str = ""
    expires: float = 0.0  # By the wall clock.


def invalid_state() -> RpcError:
    return RpcError(
        INVALID_PARAMS,
        "This requestState has expired, was used, or belongs to another request. "
        "Send the request again without it.",
    )


class Sealer:
    def __init__(self, handles: Handles) -> None:
        self._keys, self._home = handles.keys, handles.home

    def seal(self, state: RequestState, request: ClientRequest) -> str:
        state.home, state.expires = self._home, time.time() + LIFETIME
        payload = base64.urlsafe_b64encode(msgspec.json.encode(state)).decode()
        return f"{payload}.{self._keys.sign(_PURPOSE, _signed_text(payload, request)).hex()}"

    def read(self, request: ClientRequest) -> RequestState:
        """Return a request's state, whatever its home. Raises RpcError."""
        sealed = read(request.params, "requestState", str) or ""
        payload, _, signature = sealed.partition(".")
        if _SIGNATURE.fullmatch(signature) and self._keys.verify(
            _PURPOSE, _signed_text(payload, request), bytes.fromhex(signature)
        ):
            state = msgspec.json.decode(base64.urlsafe_b64decode(payload), type=RequestState)
            if time.time() < state.expires:
                return state
        raise invalid_state()

    def open(self, request: ClientRequest) -> RequestState:
        """Return a state that can be served here. Raises RpcError."""
        state = self.read(request)
        if state.needs_home and state.home != self._home:
            raise invalid_state()
        return state


def _signed_text(payload: str, request: ClientRequest) -> bytes:
    params = without(request.params, "_meta", "requestState", "inputResponses")
    sender = str(request.client.principal), request.client.toolset
    text = msgspec.json.encode([payload, sender, request.method, params])
    with suppress(msgspec.DecodeError, RecursionError):  # A client may reorder on the retry.
        text = msgspec.json.encode(msgspec.json.decode(text), order="sorted")
    return text
