"""The envelope of a call: the `_meta` and capabilities that a server of either era expects."""

from collections.abc import Mapping
from typing import Final

from transports import identity
from transports.jsonrpc import Fields, members, pack, raw, without
from transports.protocol import (
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    LOG_LEVEL,
    MODERN_VERSION,
    PROTOCOL_VERSION,
    UI_EXTENSION,
    Era,
)

from .messages import Call, ClientContext
from .spec import ServerSpec

_MODERN_META: Final = pack({PROTOCOL_VERSION: MODERN_VERSION, CLIENT_INFO: identity.INFO})
# A shared session outlives any one client, so it declares what some client may turn out to have.
_ANY_CLIENTS: Final = pack(
    {
        "elicitation": {"form": {}, "url": {}},
        "sampling": {},
        "extensions": {UI_EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}},
    }
)
_RELAYED: Final = "elicitation", "sampling", "roots", "experimental"
_NOTHING: Final = raw({})


def session_capabilities(spec: ServerSpec, owner: ClientContext | None) -> Mapping[str, object]:
    """Return what we declare to a legacy server, on a shared link or on this owner's own."""
    if owner:
        return _declare(spec, owner.capabilities)
    return _declare(spec, _ANY_CLIENTS) | ({"roots": _NOTHING} if spec.roots_from else {})


def _declare(spec: ServerSpec, capabilities: Fields) -> Fields:
    declared: Fields = {name: capabilities[name] for name in _RELAYED if name in capabilities}
    # Other extensions, such as tasks, bring methods that we do not route.
    if "extensions" in capabilities and (
        ui := members(capabilities, "extensions").get(UI_EXTENSION)
    ):
        declared["extensions"] = raw({UI_EXTENSION: ui})
    if spec.roots is not None:
        declared["roots"] = _NOTHING
    return declared


def wire_params(call: Call, spec: ServerSpec, era: Era, progress_token: int | None) -> Fields:
    meta, params = call.meta, call.params
    if progress_token is not None:
        meta = meta | {"progressToken": raw(progress_token)}
    if era is Era.MODERN:
        capabilities = raw(_declare(spec, call.client_context.capabilities))
        meta = meta | _MODERN_META | {CLIENT_CAPABILITIES: capabilities}
        if level := call.client_context.wanted_level:
            meta[LOG_LEVEL] = raw(level)
    elif "inputResponses" in params or "requestState" in params:
        params = without(params, "inputResponses", "requestState")
    return params | {"_meta": raw(meta)} if meta else params
