"""An unexpected exception in a link's own task closes that link, and reaches nobody else."""

import os
import sys

import pytest

from tests.support.gateway import PUPPET
from tests.support.remotes import Scripted, start_websocket
from transports.in_process import open_hosted
from transports.jsonrpc import Notification, Request
from transports.link import LinkClosed
from transports.memory import MemoryLink
from transports.outbox import Outbox
from transports.remote import Credentials, Remote
from transports.remote.sse import SseLink
from transports.remote.streamable import StreamableLink
from transports.remote.websocket import WebSocketLink, open_websocket
from transports.stdio import Command, open_launcher
from transports.stdio.process import open_process

PING = Request(1, "ping", {})


async def bug(*_):
    raise ZeroDivisionError


class BreaksAfter(Credentials):
    def __init__(self, requests):
        self.left = requests

    async def headers(self):
        self.left -= 1
        return {} if self.left >= 0 else await bug()


async def remote(nursery, good_requests):
    await (server := Scripted()).start(nursery)
    credentials = BreaksAfter(good_requests)
    return Remote(server.url, credentials=credentials, request_timeout=60, use_proxy=False)


async def expect_failure(link):
    with pytest.raises(LinkClosed, match="ZeroDivisionError"):
        await link.receive()


async def test_in_a_post(nursery):
    async with StreamableLink.open(await remote(nursery, 0)) as link:
        link.send(PING)
        await expect_failure(link)


async def test_in_a_sessions_stream(nursery):
    async with StreamableLink.open(await remote(nursery, 2)) as link:
        link.send(Request(1, "initialize", {}))
        await link.receive()
        link.send(Notification("notifications/initialized", {}))
        await expect_failure(link)


async def test_in_ending_a_session(nursery, caplog):
    async with StreamableLink.open(await remote(nursery, 1)) as link:
        link.send(Request(1, "initialize", {}))
        await link.receive()
    assert "ZeroDivisionError" in caplog.text


async def test_in_opening_an_event_stream(nursery):
    with pytest.raises(ExceptionGroup) as caught:
        async with SseLink.open(await remote(nursery, 0)):
            pass
    assert caught.group_contains(LinkClosed, match="ZeroDivisionError")


async def test_in_a_websockets_writer(nursery, monkeypatch):
    monkeypatch.setattr(WebSocketLink, "write", bug)
    url = f"ws://127.0.0.1:{await start_websocket(nursery)}/"
    async with open_websocket(Remote(url, request_timeout=60)) as link:
        await expect_failure(link)


async def test_in_the_writer_of_a_process(monkeypatch):
    monkeypatch.setattr(Outbox, "run", bug)
    command = Command([sys.executable, PUPPET], dict(os.environ))
    async with open_launcher() as launcher, open_process(command, launcher) as link:
        await expect_failure(link)


async def test_in_an_in_process_server(monkeypatch):
    async with open_hosted({}) as link:
        link.receive = link.receive  # Only the server's end is to break.
        monkeypatch.setattr(MemoryLink, "receive", bug)
        await expect_failure(link)
