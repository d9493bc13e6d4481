"""What every kind of link promises, shown against a server of the official SDK."""

import sys
from functools import partial

import pytest
import trio

from actors.connection.handshake import Handshake
from actors.connection.offers import Offers
from tests.support.remotes import SDK_SERVER, start_sdk, start_websocket
from transports.jsonrpc import Failure, Notification, Request, Success, pack, read
from transports.link import LinkClosed
from transports.protocol import CLIENT_CAPABILITIES, MODERN_VERSION, PROTOCOL_VERSION, Era
from transports.remote import Remote
from transports.remote.sse import SseLink
from transports.remote.streamable import StreamableLink
from transports.remote.websocket import open_websocket
from transports.sdk import open_sdk_server
from transports.stdio import Command, open_launcher
from transports.stdio.process import open_process

ON_STDIO = [sys.executable, SDK_SERVER, "stdio"]
CASES = [
    (kind, era)
    for kind in ("stdio", "sdk", "http", "json", "sse", "ws")
    for era in Era
    if (kind, era) != ("sse", Era.MODERN)
]


async def dial(kind, gateway, nursery, launcher):
    if kind == "stdio":
        return partial(open_process, Command(ON_STDIO, gateway.env), launcher)
    if kind == "sdk":
        return partial(open_sdk_server, "tests.support.sdk_server:server", None)
    if kind == "ws":
        port = await start_websocket(nursery, ON_STDIO)
        return partial(open_websocket, Remote(f"ws://127.0.0.1:{port}/", request_timeout=60))
    remote = Remote(await start_sdk(gateway, kind), request_timeout=60, use_proxy=False)
    return partial((SseLink if kind == "sse" else StreamableLink).open, remote)


@pytest.mark.parametrize(("kind", "era"), CASES)
async def test_contract(gateway, nursery, kind, era):
    meta = {PROTOCOL_VERSION: MODERN_VERSION, CLIENT_CAPABILITIES: {}} if era is Era.MODERN else {}

    def call(id, name, **arguments):
        params = {"name": name, "arguments": arguments, "_meta": meta | {"progressToken": id}}
        link.send(Request(id, "tools/call", pack(params)))

    def text(response):
        return read(response.result, "content", list)[0]["text"]

    with trio.fail_after(60):
        async with (
            open_launcher() as launcher,
            (await dial(kind, gateway, nursery, launcher))() as link,
        ):
            assert (await Handshake(link, Offers({}, 0)).run(pinned=era, likely=None)).era is era

            # A call that never ends holds up no other, and each gets its own answer.
            call(10, "hang")
            texts = {id: f"{id} \u2028\r\n天气" for id in range(11, 41)} | {41: "x" * (2 << 20)}
            for id, each in texts.items():
                call(id, "echo", text=each)
            responses = [await link.receive() for _ in texts]
            assert {each.id: text(each) for each in responses} == texts

            # Receiving is safe to cancel, and what precedes a response arrives before it.
            with trio.move_on_after(0):
                await link.receive()
            call(50, "count")
            heard = []
            while not isinstance(message := await link.receive(), Success):
                heard.append(read(message.params, "progress", float))
            assert heard == ([] if kind == "json" else [1, 2])

            link.send(Request(60, "no/such", pack({"_meta": meta})))
            failure = await link.receive()
            assert isinstance(failure, Failure) and failure.id == 60
            link.send(Notification("notifications/cancelled", pack({"requestId": 10})))
            assert not link.congested
        with pytest.raises(LinkClosed):
            call(70, "echo", text="too late")
