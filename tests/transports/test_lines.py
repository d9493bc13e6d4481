import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from tests.support.splitting import cuts, pieces
from transports.decoder import Unreadable, decode_tolerantly
from transports.lines import LINES_PER_TURN, LineLink, LineSplitter, in_steps
from transports.outbox import Outbox
from transports.quota import Quota


@given(st.lists(st.binary(max_size=60).filter(lambda line: b"\n" not in line)), cuts)
def test_lines_survive_any_split(lines, sizes):
    splitter = LineSplitter()
    data = b"".join(line + b"\n" for line in lines)
    assert [line for piece in pieces(data, sizes) for line in splitter.feed(piece)] == lines


@given(cuts)
def test_a_line_over_the_limit_costs_only_itself(sizes):
    splitter = LineSplitter(limit=2000)
    data = b'{"result":"%b","jsonrpc":"2.0","id":5}\nnext\n' % (b"x" * 5000)
    too_big, following = [line for piece in pieces(data, sizes) for line in splitter.feed(piece)]
    assert (too_big.id, following) == (5, b"next")
    assert "over the limit" in str(too_big.error)


async def test_writes_of_one_turn_go_out_together(nursery):
    sending, receiving = trio.testing.lockstep_stream_one_way_pair()
    outbox = Outbox(sending)
    nursery.start_soon(outbox.run)
    outbox.write(b"a")
    outbox.write(b"b")
    outbox.write(b"c")
    assert await receiving.receive_some() == b"abc"
    await outbox.flush()
    assert outbox.backlog == 0


async def test_a_stalled_reader_breaks_the_outbox(autojump_clock):
    sending, _ = trio.testing.lockstep_stream_one_way_pair()
    outbox = Outbox(sending, stall_timeout=60)
    outbox.write(b"unread")
    await outbox.run()
    assert (trio.current_time(), outbox.broken, outbox.backlog) == (60, True, 0)


async def test_a_big_chunk_counts_until_the_last_of_it_has_been_read(nursery):
    sending, receiving = trio.testing.lockstep_stream_one_way_pair()
    outbox, share = Outbox(sending), Quota(1 << 30).share_of("client")
    outbox.charge_to(share)
    nursery.start_soon(outbox.run)
    outbox.write(bytes(size := 3 << 20))
    for _ in range(3):
        assert share.held == size
        await receiving.receive_some(1 << 20)
        await trio.testing.wait_all_tasks_blocked()
    assert share.held == 0


@given(st.binary().map(lambda data: data.replace(b"\0", b"\n" * 50)))
def test_steps_lose_nothing_and_hold_few_lines(data):
    steps = list(in_steps(data))
    assert b"".join(steps) == data and all(s.count(b"\n") <= LINES_PER_TURN for s in steps)


@pytest.mark.parametrize("line", [b"\n", b"plain text\n"])
async def test_a_reader_lets_others_run_within_one_read(nursery, line):
    async def count_turns():
        while True:
            turns.append(await trio.lowlevel.checkpoint())

    (sending, receiving), turns = trio.testing.memory_stream_one_way_pair(), []
    await sending.send_all(line * 100 * LINES_PER_TURN + b'{"id":1,"result":{}}\n')
    link = LineLink(receiving, Outbox(sending), decode_tolerantly)
    nursery.start_soon(count_turns)
    while isinstance(await link.receive(), Unreadable):
        pass
    assert len(turns) >= 99


async def test_an_unfinished_line_counts_in_its_senders_share():
    sending, receiving = trio.testing.memory_stream_one_way_pair()
    link, share = (
        LineLink(receiving, Outbox(sending), decode_tolerantly),
        Quota(1 << 30).share_of("s"),
    )
    link.charge_to(share)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(link.receive)
        await sending.send_all(bytes(3 << 20))
        await trio.testing.wait_all_tasks_blocked()
        assert share.held >= 3 << 20
        await sending.send_all(b"\n")
    assert share.held == 0


async def test_a_link_is_congested_only_by_a_peer_that_has_stopped_reading(autojump_clock, nursery):
    sending, receiving = trio.testing.lockstep_stream_one_way_pair()
    link = LineLink(receiving, outbox := Outbox(sending), decode_tolerantly)
    nursery.start_soon(outbox.run)
    outbox.write(megabytes := bytes(70 << 20))
    await trio.sleep(1)
    assert not link.congested
    await trio.sleep(1)
    assert link.congested
    await receiving.receive_some(1 << 20)
    await trio.testing.wait_all_tasks_blocked()
    assert not link.congested
    for _ in range(3):
        outbox.write(megabytes)
    assert link.congested
