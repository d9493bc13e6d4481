"""The handshake, which finds out which era a server speaks and opens the link in that one."""

import math
from collections.abc import Mapping
from typing import Any, Final

import attrs
import trio

from transports import identity
from transports.decoder import Batch
from transports.jsonrpc import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    Failure,
    Fields,
    Notification,
    Request,
    RpcError,
    Success,
    members,
    pack,
    read,
)
from transports.link import Incoming, Link, LinkClosed, Lost, Redial
from transports.protocol import (
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    INITIALIZED,
    LEGACY_VERSIONS,
    MODERN_VERSION,
    PROTOCOL_VERSION,
    SERVER_INFO,
    UNSUPPORTED_VERSION,
    Era,
)
from transports.remote.reasons import speaks_of_load

from .offers import Offers

# Silence this long suggests a legacy server. A slow modern one can still answer afterwards.
PROBE_TIMEOUT: Final = 2.0
# Over HTTP a legacy server refuses at once, so silence there is more likely a cold start.
HTTP_PROBE_TIMEOUT: Final = 8.0
# A server that is silent this long on a second `initialize` gets it on a new link.
NEXT_OFFER_TIMEOUT: Final = 5.0
# The handshake's requests stay below this id, so a late answer matches no call.
FIRST_CALL_ID: Final = 10
_MAX_EARLY_REQUESTS: Final = 16


@attrs.frozen
class ServerInfo:
    """What a server said of itself in the handshake."""

    era: Era
    version: str
    capabilities: Mapping[str, Any] = attrs.field(factory=dict)
    server_info: Mapping[str, Any] = attrs.field(factory=dict)
    instructions: str = ""

    def offers(self, capability: str, feature: str | None = None) -> bool:
        offer = self.capabilities.get(capability)
        if feature is None:
            return offer is not None and offer is not False
        return isinstance(offer, dict) and bool(offer.get(feature))

    def declared(self, *path: str) -> object:
        """Return what the capabilities have at this path, or None."""
        found: object = self.capabilities
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def offers_extension(self, extension: str) -> bool:
        return isinstance(self.declared("extensions", extension), dict)

    def offers_task(self, *path: str) -> bool:
        """Whether the legacy `tasks` capability has an object at this path."""
        return isinstance(self.declared("tasks", *path), dict)

    def offers_experimental(self, experiment: str) -> bool:
        return self.declared("experimental", experiment) not in (None, False)


class HandshakeRefused(Exception):
    """The server was reached, but the handshake failed."""

    def __init__(self, reason: str, *, final: bool) -> None:
        super().__init__(reason)
        self.final = final  # Whether the server itself said no, so that it would do so again.


def request_number(id: object) -> int | None:
    """Return the number of one of our requests. A sloppy server may echo 7 as "7" or 7.0."""
    if isinstance(id, int):
        return id
    try:
        return int(number) if (number := float(str(id))).is_integer() else None
    except ValueError:
        return None


class Handshake:
    def __init__(self, link: Link, offers: Offers, instance: str = "") -> None:
        """`instance` is the id of this runtime."""
        self._instance = instance
        self._link = link
        self._offers = offers
        self._methods: dict[int, str] = {}
        self._answers: dict[int, Fields | RpcError] = {}
        self._lost: set[int | None] = set()  # The requests that failed without a refusal.
        self._discovered: ServerInfo | None = None
        # What the server asked before the handshake was over.
        self.early_requests: list[Request] = []

    async def run(
        self, *, pinned: Era | None, likely: Era | None, probe_timeout: float = PROBE_TIMEOUT
    ) -> ServerInfo:
        """Shake hands. Raises HandshakeRefused or LinkClosed. The caller sets the time limit."""
        if (pinned or likely) is not Era.LEGACY:
            probe = self._probe()
            await self._wait_for(probe, within=math.inf if pinned else probe_timeout)
            if MODERN_VERSION in _supported(self._answers.get(probe)):
                await self._wait_for(self._probe(), within=probe_timeout)
            if self._discovered:
                return self._discovered
            if pinned:
                raise HandshakeRefused(
                    f'it does not speak {MODERN_VERSION}; remove `protocol = "modern"`', final=True
                )
        opened = await self._initialize()
        if not pinned and (server_info := await self._reconsider(opened)):
            return server_info
        if isinstance(opened, RpcError):
            raise HandshakeRefused(
                f"it refused to initialize: {self._offers.first_refusal or opened}",
                final=opened.code != INTERNAL_ERROR,
            )
        self._link.send(Notification(INITIALIZED, {}))
        version = read(opened, "protocolVersion", str) or LEGACY_VERSIONS[0]
        return _server_info(Era.LEGACY, version, opened, read(opened, "serverInfo", dict))

    async def _initialize(self) -> Fields | RpcError:
        """Make ever plainer offers, until one is accepted or it is clear that none will be."""
        offers, patience = self._offers, math.inf
        while True:
            with trio.move_on_after(patience) as waiting:
                opening = await self._make_offer()
            if waiting.cancelled_caught:
                raise Redial("it stopped answering once it had refused to initialize")
            await self._wait_for(opening, within=PROBE_TIMEOUT)
            answer = self._answers.get(opening, RpcError(INTERNAL_ERROR, "no answer"))
            if not isinstance(answer, RpcError) or self._discovered or opening in self._lost:
                return answer
            offers.first_refusal = offers.first_refusal or answer
            is_for_offer = answer.code != METHOD_NOT_FOUND and not speaks_of_load(str(answer))
            if not is_for_offer or not offers.step_down(_supported(answer)):
                return answer
            patience = NEXT_OFFER_TIMEOUT

    async def _make_offer(self) -> int:
        """Send `initialize`, and wait until it or the probe is answered. Return its id."""
        version, capabilities = self._offers.current
        params = {"protocolVersion": version, "capabilities": capabilities}
        is_first = "initialize" not in self._methods.values()
        try:
            opening = self._send("initialize", pack(params | {"clientInfo": identity.INFO}))
            while opening not in self._answers and not self._discovered:
                self._take(await self._link.receive())
        except LinkClosed as closed:
            # A server that had answered the probe was running, so the offer may have ended it.
            was_running = self._answers or self._offers.has_stepped_down
            may_retry = was_running and type(closed) is LinkClosed
            if may_retry and (not is_first or self._offers.step_down()):
                raise Redial(str(closed)) from None
            raise
        return opening

    async def _reconsider(self, opened: Fields | RpcError) -> ServerInfo | None:
        """Check after `initialize` whether the server is modern after all, and was merely slow."""
        if not isinstance(opened, RpcError):
            if self._discovered:  # It took both. Has the second locked the first out?
                self._discovered = None
                await self._wait_for(self._probe(), within=PROBE_TIMEOUT)
        elif not self._discovered:
            probe = self._probe()
            with trio.move_on_after(
                math.inf if opened.code == UNSUPPORTED_VERSION else PROBE_TIMEOUT
            ):
                while probe not in self._answers and not self._discovered:
                    self._take(await self._link.receive())
        return self._discovered

    def _probe(self) -> int:
        meta = {
            PROTOCOL_VERSION: MODERN_VERSION,
            CLIENT_INFO: identity.INFO,
            CLIENT_CAPABILITIES: {},
        }
        return self._send("server/discover", pack({"_meta": meta}))

    def _send(self, method: str, params: Fields) -> int:
        id = len(self._methods) + 1
        self._methods[id] = method
        self._link.send(Request(id, method, params))
        return id

    async def _wait_for(self, id: int, *, within: float) -> None:
        with trio.move_on_after(within):
            while id not in self._answers:
                self._take(await self._link.receive())

    def _take(self, message: Incoming) -> None:
        match message:
            case Success():
                via = read(members(message.result, "_meta"), identity.VIA, list[str]) or ()
                if self._instance in via:
                    raise HandshakeRefused("it is this runtime; remove its entry", final=True)
                self._note(message.id, message.result)
            case Failure(id=None) if list(self._methods.values()) == ["server/discover"]:
                self._note(1, message.error)
            case Failure():
                self._note(message.id, message.error)
            case Lost():
                if not message.is_refusal:
                    self._lost.add(request_number(message.id))
                self._note(message.id, RpcError(INTERNAL_ERROR, message.reason))
            case Request(method="ping"):
                self._link.send(Success(message.id, {}))
            case Request() if len(self.early_requests) < _MAX_EARLY_REQUESTS:
                self.early_requests.append(message)
            case Batch():
                for item in message.items:
                    self._take(item)

    def _note(self, id: object, answer: Fields | RpcError) -> None:
        number = request_number(id)
        if number is None or number not in self._methods or number in self._answers:
            return
        self._answers[number] = answer
        if (
            self._methods[number] == "server/discover"
            and not isinstance(answer, RpcError)
            and MODERN_VERSION in (read(answer, "supportedVersions", list) or ())
        ):
            info = read(members(answer, "_meta"), SERVER_INFO, dict)
            self._discovered = _server_info(Era.MODERN, MODERN_VERSION, answer, info)


def _supported(answer: Fields | RpcError | None) -> list[Any]:
    """Return the revisions that a refusal names as supported."""
    data = members(answer.fields, "data") if isinstance(answer, RpcError) else {}
    return read(data, "supported", list) or []


def _server_info(era: Era, version: str, result: Fields, info: dict[str, Any] | None) -> ServerInfo:
    capabilities = read(result, "capabilities", dict) or {}
    return ServerInfo(
        era, version, capabilities, info or {}, read(result, "instructions", str) or ""
    )
