"""The streams over a client's pipes, which threads serve on Windows."""

import os

import pytest
import trio

from transports.streams import stdio_streams

EVERY_BYTE = bytes(range(256)) * 1000 + b"\r\n\n"


async def test_they_are_binary_lose_nothing_to_cancellation_and_end():
    incoming, outgoing = stdio_streams(*os.pipe())

    async def send():
        async with outgoing:
            await outgoing.send_all(EVERY_BYTE)

    with trio.move_on_after(0.01):
        await incoming.receive_some()
    async with incoming, trio.open_nursery() as nursery:
        nursery.start_soon(send)
        first = await incoming.receive_some(3)
        assert len(first) == 3
        assert first + b"".join([each async for each in incoming]) == EVERY_BYTE


async def test_a_peer_that_neither_reads_nor_writes_does_not_delay_their_closing():
    (stdin, their_output), (their_input, stdout) = os.pipe(), os.pipe()
    incoming, outgoing = stdio_streams(stdin, stdout)

    async def receive():
        with pytest.raises(trio.ClosedResourceError):
            await incoming.receive_some()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(receive)
        with trio.move_on_after(0.1) as sending:
            await outgoing.send_all(EVERY_BYTE * 10)
        await incoming.aclose()
        await outgoing.aclose()
    assert sending.cancelled_caught
    os.close(their_output)
    os.close(their_input)


async def test_a_peer_that_has_gone_breaks_the_output():
    (stdin, their_output), (their_input, stdout) = os.pipe(), os.pipe()
    os.close(their_output)
    os.close(their_input)
    incoming, outgoing = stdio_streams(stdin, stdout)
    async with incoming, outgoing:
        with pytest.raises(trio.BrokenResourceError):
            await outgoing.send_all(b"a")
        assert await incoming.receive_some() == b""
