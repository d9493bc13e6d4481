"""Passes one HTTP/1.1 request on, and its response back."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Final, TypeAlias

import h11
import trio

from .tunnel import send_eof, tunnel
from .turns import SandboxTurns

Headers: TypeAlias = list[tuple[bytes, bytes]]

MAX_HEAD: Final = 64 << 10
# h11 parses a head or a trailer in one go, which for thousands of lines would stall the loop.
MAX_HEAD_LINES: Final = 256
_READ_SIZE: Final = 8 << 10
_HOP_BY_HOP: Final = {
    *(b"connection", b"keep-alive", b"te", b"upgrade"),
    *(b"proxy-connection", b"proxy-authenticate", b"proxy-authorization"),
}


class HttpEnd:
    """One end of a connection. Its methods raise h11.ProtocolError or BrokenResourceError."""

    def __init__(
        self, role: type[h11.CLIENT | h11.SERVER], stream: trio.abc.Stream, turns: SandboxTurns
    ) -> None:
        self.stream, self.turns = stream, turns
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEAD)

    async def receive(self) -> object:
        """Returns h11's next event."""
        await self.turns.take()
        lines = 0
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if lines > MAX_HEAD_LINES:
                raise h11.RemoteProtocolError("too many header lines", error_status_hint=431)
            lines += (await self.read()).count(b"\n")
            await self.turns.take()
        return event

    async def read(self) -> bytes:
        self.http.receive_data(data := bytes(await self.stream.receive_some(_READ_SIZE)))
        return data

    async def send(self, event: h11.Event) -> None:
        await self.stream.send_all(self.http.send(event) or b"")


def headers_to_pass(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    """Leaves out those that concern only one connection, unless they ask for an upgrade."""
    options = set(_tokens(value for name, value in message.headers if name == b"connection"))
    dropped = _HOP_BY_HOP | (options - {b"content-length", b"transfer-encoding"})
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")  # The next hop might end the body elsewhere than we do.
    if is_upgrade := b"upgrade" in options:
        dropped.remove(b"upgrade")
    kept = [each for each in message.headers.raw_items() if each[0].lower() not in dropped]
    return [*kept, (b"Connection", b"Upgrade")] if is_upgrade else kept


def _tokens(values: Iterable[bytes]) -> Iterable[bytes]:
    return (token.strip().lower() for value in values for token in value.split(b","))


async def forward(request: h11.Request, client: HttpEnd, origin: HttpEnd) -> None:
    """Both bodies stream at once. The state of `client.http` then says how far it got.

    Raises h11.ProtocolError or BrokenResourceError if the response fails.
    """
    failure = None
    await origin.send(request)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_send_body, client, origin, nursery.cancel_scope)
        try:
            await _return_response(origin, client)
        except (h11.ProtocolError, trio.BrokenResourceError) as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure:
        raise failure
    if client.http.our_state is h11.SWITCHED_PROTOCOL:
        ahead = client.http.trailing_data[0], origin.http.trailing_data[0]
        await tunnel(client.stream, origin.stream, client.turns, *ahead)


async def _send_body(client: HttpEnd, origin: HttpEnd, exchange: trio.CancelScope) -> None:
    try:
        while isinstance(event := await client.receive(), h11.Data | h11.EndOfMessage):
            # An origin may stop reading a body, and still respond.
            with suppress(trio.BrokenResourceError):
                await origin.send(event)
            if isinstance(event, h11.EndOfMessage):
                break
        # Else a client that has left would be noticed only when the origin next sends. One that
        # has sent ahead is not read, or its requests would pile up here.
        has_left = not (client.http.trailing_data[0] or await client.read())
        if has_left and not await send_eof(origin.stream):
            exchange.cancel()
    except (h11.ProtocolError, trio.BrokenResourceError):
        exchange.cancel()


async def _return_response(origin: HttpEnd, client: HttpEnd) -> None:
    while client.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
        is_old = client.http.their_http_version == b"1.0"
        match event := await origin.receive():
            case h11.InformationalResponse() if is_old:
                pass
            case h11.Response() | h11.InformationalResponse():
                headers, status = headers_to_pass(event), event.status_code
                await client.send(
                    type(event)(status_code=status, reason=event.reason, headers=headers)
                )
            case h11.EndOfMessage() if is_old:  # It can take no trailers.
                await client.send(h11.EndOfMessage())
            case h11.Data() | h11.EndOfMessage():
                await client.send(event)
            case _:
                raise h11.RemoteProtocolError("it closed the connection")
