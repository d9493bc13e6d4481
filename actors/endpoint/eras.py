"""Translation between a client of either era and the form used inside. It is all pure."""

from collections.abc import Sequence
from typing import Final

from actors.connection import ClientContext
from transports import identity
from transports.jsonrpc import (
    INVALID_PARAMS,
    Fields,
    Notification,
    RpcError,
    members,
    pack,
    raw,
    read,
    without,
)
from transports.protocol import (
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    LATEST_LEGACY_VERSION,
    LEGACY_VERSIONS,
    LOG_LEVEL,
    LOG_LEVELS,
    MODERN_VERSION,
    PROTOCOL_VERSION,
    RELATED_TASK,
    RESOURCE_NOT_FOUND,
    SERVER_INFO,
    SKILL_METHODS,
    UNSUPPORTED_VERSION,
    Era,
)

from . import content

_OUR_META: Final = pack({"_meta": {SERVER_INFO: identity.INFO}})
ENVELOPE_KEYS: Final = (
    PROTOCOL_VERSION,
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    LOG_LEVEL,
    RELATED_TASK,
    "progressToken",
)

_COMPLETE: Final = pack({"resultType": "complete"})
_UNCACHED: Final = pack({"ttlMs": 0, "cacheScope": "private"})
_MAX_TTL_MS: Final = 2**53 - 1  # The greatest integer that every JSON parser keeps.
_CACHEABLE: Final = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
        *SKILL_METHODS,
    }
)


def claims_modern(meta: Fields) -> bool:
    return PROTOCOL_VERSION in meta and read(meta, PROTOCOL_VERSION, str) not in LEGACY_VERSIONS


def check_envelope(meta: Fields) -> str:
    """Return the version that a modern request names. Raises RpcError."""
    version = read(meta, PROTOCOL_VERSION, str)
    if version is None or read(meta, CLIENT_CAPABILITIES, Fields) is None:
        raise RpcError(
            INVALID_PARAMS,
            f"Send `initialize` first, or give {PROTOCOL_VERSION} and {CLIENT_CAPABILITIES} "
            "in the request's _meta.",
        )
    return version


def modern_context(meta: Fields) -> ClientContext:
    """Raises RpcError."""
    if (version := check_envelope(meta)) != MODERN_VERSION:
        data = {"supported": [MODERN_VERSION], "requested": version}
        raise RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
    level = log_level(meta, LOG_LEVEL) if LOG_LEVEL in meta else None
    return ClientContext(
        version, members(meta, CLIENT_CAPABILITIES), members(meta, CLIENT_INFO), level
    )


def legacy_context(initialize: Fields) -> ClientContext:
    """Raises RpcError."""
    if (version := read(initialize, "protocolVersion", str)) is None:
        raise RpcError(INVALID_PARAMS, "`initialize` needs a protocolVersion.")
    return ClientContext(
        version if version in LEGACY_VERSIONS else LATEST_LEGACY_VERSION,
        members(initialize, "capabilities"),
        members(initialize, "clientInfo"),
    )


def has_legacy_tasks(client: ClientContext) -> bool:
    """Whether its revision has the `task` param. Such a client need declare nothing."""
    return client.version == "2025-11-25"


def log_level(fields: Fields, key: str) -> str:
    if (level := read(fields, key, str)) is None or level not in LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"{key} must be one of {', '.join(LOG_LEVELS)}.")
    return level


def own_meta(client: ClientContext, via: Sequence[str]) -> Fields:
    """Return the `_meta` of a result of our own. Another runtime learns where that comes from."""
    is_modern = client.era is Era.MODERN
    if client.native or read(client.info, "name", str) != identity.NAME:
        return _OUR_META if is_modern else {}
    return pack({"_meta": {SERVER_INFO: identity.INFO, identity.VIA: via}})


def result_for(client: ClientContext, method: str, result: Fields) -> Fields:
    if client.native:
        return result
    if client.era is Era.MODERN:
        if method in _CACHEABLE and is_complete(result):
            return _COMPLETE | result | _caching_hints(result)
        return result if "resultType" in result else _COMPLETE | result
    if method in _CACHEABLE:
        result = without(result, "resultType", "ttlMs", "cacheScope")
    elif "resultType" in result:
        result = without(result, "resultType")
    if "structuredContent" in result and memoryview(result["structuredContent"])[0] != ord("{"):
        result = _structure_as_text(result)
    if client.version < "2025-06-18":
        if "structuredContent" in result:
            result = _structure_as_text(result) | {"structuredContent": result["structuredContent"]}
        result = content.downgrade(result, client.version)
    return result


def wants_log(client: ClientContext, message: Notification) -> bool:
    level = read(message.params, "level", str)
    if level is None or level not in LOG_LEVELS:
        return False  # A strict client would choke on it.
    floor = client.log_level or (LOG_LEVELS[0] if client.era is Era.LEGACY else None)
    return floor is not None and LOG_LEVELS.index(level) >= LOG_LEVELS.index(floor)


def is_complete(result: Fields) -> bool:
    return "resultType" not in result or read(result, "resultType", str) in (None, "complete")


def _caching_hints(result: Fields) -> Fields:
    """Keep a server's `ttlMs`. Our own lists have none, since they may change at any moment.

    Nothing is public: what a server offers to all, the rules may hide from the next client.
    """
    if "ttlMs" not in result:
        return _UNCACHED
    ttl = read(result, "ttlMs", float) or 0
    return pack({"ttlMs": int(min(max(ttl, 0), _MAX_TTL_MS)), "cacheScope": "private"})


def _structure_as_text(result: Fields) -> Fields:
    """Move structured content into a text block, for a revision that cannot take it as it is."""
    text = bytes(result["structuredContent"]).decode()
    result = without(result, "structuredContent")
    if text != "null" and not read(result, "content", list[Fields]):
        result["content"] = raw([{"type": "text", "text": text}])
    return result


def error_for(client: ClientContext, error: RpcError) -> RpcError:
    if client.era is Era.MODERN and error.code == RESOURCE_NOT_FOUND:
        return error.with_code(INVALID_PARAMS)
    return error
