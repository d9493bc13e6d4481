"""Session ids, each of which holds the facts of its session and a signature.

The signature also covers what the id does not show: the person, the toolset, and the credentials
that let them in. So an id is worthless to anyone else, and once those credentials have changed.
"""

import base64
import secrets
import time
import zlib
from typing import Final, Literal

import msgspec
from msgspec import Raw

from actors.connection import ClientContext
from actors.principal import Principal
from transports.jsonrpc import Fields, pack, read, size_of
from transports.protocol import TASKS_EXTENSION
from transports.signing import SIGNATURE_SIZE

from ..client_lifetimes import MAX_CLIENT_NAME
from ..settings import EndpointSettings

# An id cannot be renewed, and few clients recover well from a lost session.
LIFETIME: Final = 30 * 24 * 3600.0
# Compressed. With it an id stays under 2,500 characters, and nginx takes 4 KiB of response headers.
MAX_CAPABILITIES: Final = 1200
_MAX_TO_COMPRESS: Final = 32 << 10
_MAX_ID_LENGTH: Final = 8 << 10
_TIME_DIGITS: Final = 12
_PURPOSE: Final = "session id"


class SessionFacts(msgspec.Struct, array_like=True, frozen=True):
    format: Literal[1]
    key: str  # It begins with the time at which the id expires, so older sessions sort first.
    home: str
    entry: str  # The name of its principal.
    version: str
    client_name: str | None
    capabilities: bytes

    @classmethod
    def new(cls, home: str, principal: Principal, context: ClientContext) -> "SessionFacts":
        key = sortable_time(time.time() + LIFETIME) + secrets.token_hex(8)
        # The name is all of the client's info that is ever read.
        name = read(context.info, "name", str)
        capabilities = _compress(context.capabilities) or _compress(_essentials(context))
        assert capabilities
        name = name and name[:MAX_CLIENT_NAME]
        return cls(1, key, home, principal.name, context.version, name, capabilities)

    def context(self) -> ClientContext:
        members = msgspec.msgpack.decode(zlib.decompress(self.capabilities), type=dict[str, bytes])
        capabilities = {name: Raw(value) for name, value in members.items()}
        return ClientContext(self.version, capabilities, pack({"name": self.client_name}))


def sortable_time(seconds: float) -> str:
    return f"{int(seconds * 1000):0{_TIME_DIGITS}x}"


def expiry_of(key: str) -> float:
    return int(key[:_TIME_DIGITS], 16) / 1000


def seal_id(
    facts: SessionFacts, principal: Principal, toolset: str | None, settings: EndpointSettings
) -> str:
    payload = msgspec.msgpack.encode(facts)
    signed = _signed(payload, facts.entry, principal, toolset, settings)
    return _as_text(payload + settings.keys.sign(_PURPOSE, signed))


def open_id(
    id: str, principal: Principal, toolset: str | None, settings: EndpointSettings
) -> SessionFacts | None:
    """Return the facts if the id is this person's, who may have moved to another entry since."""
    if len(id) > _MAX_ID_LENGTH:
        return None
    try:
        sealed = base64.urlsafe_b64decode(f"{id}==")
        payload, signature = sealed[:-SIGNATURE_SIZE], sealed[-SIGNATURE_SIZE:]
        facts = msgspec.msgpack.decode(payload, type=SessionFacts)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    signed = _signed(payload, facts.entry, principal, toolset, settings)
    # Base64 has several spellings of the same bytes.
    is_valid = _as_text(sealed) == id and settings.keys.verify(_PURPOSE, signed, signature)
    return facts if is_valid else None


def credentials_as_bytes(entry: str, settings: EndpointSettings) -> bytes:
    return msgspec.json.encode(settings.credentials_of(entry), order="sorted")


def _signed(
    payload: bytes,
    entry: str,
    principal: Principal,
    toolset: str | None,
    settings: EndpointSettings,
) -> bytes:
    credentials = credentials_as_bytes(entry, settings)
    return msgspec.msgpack.encode([payload, principal.person, toolset, credentials])


def _as_text(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def _compress(capabilities: Fields) -> bytes | None:
    """Return None if they do not fit in an id."""
    if size_of(capabilities) + sum(map(len, capabilities)) > _MAX_TO_COMPRESS:
        return None
    members = {name: bytes(value) for name, value in capabilities.items()}
    compressed = zlib.compress(msgspec.msgpack.encode(members))
    return compressed if len(compressed) <= MAX_CAPABILITIES else None


def _essentials(context: ClientContext) -> Fields:
    """Return the capabilities that the runtime acts on, and as many small ones as fit."""
    declared = context.capabilities
    kept = context.client_class._replace(tasks=context.has_extension(TASKS_EXTENSION)).capabilities
    if "tasks" in declared:
        kept |= pack({"tasks": {}})
    sizes = {name: len(msgspec.msgpack.encode([name, bytes(declared[name])])) for name in declared}
    room = MAX_CAPABILITIES // 2
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) >= 0:
            kept[name] = declared[name]
    return kept
