"""From the era-neutral form of a call to what a server of either era expects."""

from typing import Final

from transports.jsonrpc import Fields, pack, raw
from transports.protocol import (
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    MODERN_VERSION,
    PROTOCOL_VERSION,
    Era,
)

from .handshake import OUR_INFO
from .messages import Call
from .spec import ServerSpec

_MODERN_META: Final = pack(
    {PROTOCOL_VERSION: MODERN_VERSION, CLIENT_INFO: OUR_INFO, CLIENT_CAPABILITIES: {}}
)


def session_capabilities(spec: ServerSpec) -> dict[str, object]:
    """What we declare to a legacy server."""
    return {} if spec.roots is None else {"roots": {}}


def wire_params(call: Call, era: Era, progress_token: int | None) -> Fields:
    meta = call.meta
    if progress_token is not None:
        meta = meta | {"progressToken": raw(progress_token)}
    if era is Era.MODERN:
        meta = meta | _MODERN_META
    return call.params | {"_meta": raw(meta)} if meta else call.params
