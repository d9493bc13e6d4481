"""Two peers on a linked pair."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from transports.jsonrpc import INTERNAL_ERROR, Request, RpcError, pack, read
from transports.link import LinkClosed
from transports.memory import linked_pair
from transports.rpc_peer import RpcPeer


class Pair:
    def __init__(self, nursery):
        self.link, theirs = linked_pair()
        self.client, self.server = RpcPeer(self.link, self.handle), RpcPeer(theirs, self.handle)
        self.running = 0
        for peer in self.client, self.server:
            nursery.start_soon(peer.run, nursery)

    async def handle(self, request):
        if request.method == "refuse":
            raise RpcError(-1, "No.")
        if request.method == "crash":
            raise KeyError("a detail")
        self.server.send_progress(request.params, 1, 2, None)
        self.running += 1
        try:
            await trio.sleep(read(request.params, "seconds", float))
        finally:
            self.running -= 1
        return request.params

    async def sleep(self, seconds, progress=None):
        result = await self.client.request("sleep", pack({"seconds": seconds}), progress)
        assert read(result, "seconds", float) == seconds


@pytest.fixture
async def pair(nursery):
    return Pair(nursery)


async def test_each_request_gets_its_own_response_and_progress(autojump_clock, pair):
    reports = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pair.sleep, 3)
        nursery.start_soon(pair.sleep, 2, reports.append)
        nursery.start_soon(pair.sleep, 1)
    assert trio.current_time() == 3 and [read(each, "total", int) for each in reports] == [2]


async def test_an_error_is_the_answer_and_a_crash_is_only_logged(autojump_clock, pair, caplog):
    with pytest.raises(RpcError, match="No"):
        await pair.client.request("refuse", {})
    with pytest.raises(RpcError) as caught:
        await pair.client.request("crash", {})
    assert caught.value.code == INTERNAL_ERROR and "a detail" not in str(caught.value)
    assert "a detail" in caplog.text


async def test_cancelling_a_request_cancels_its_handler(autojump_clock, pair):
    with trio.move_on_after(1):
        await pair.sleep(5)
    await wait_all_tasks_blocked()
    assert pair.running == 0


async def test_a_closed_link_fails_a_waiting_request(autojump_clock, pair):
    async def wait():
        with pytest.raises(LinkClosed):
            await pair.sleep(5)

    with trio.fail_after(10):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait)
            await wait_all_tasks_blocked()
            pair.link.close()


async def test_a_closed_peer_sends_no_request(autojump_clock, pair):
    pair.client.close()
    with pytest.raises(LinkClosed):
        await pair.sleep(0)


async def test_an_id_that_is_used_twice_breaks_nothing(autojump_clock, pair):
    for _ in range(2):
        pair.link.send(Request("same", "sleep", pack({"seconds": 1})))
    await pair.sleep(2)
