import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from tests.support.splitting import cuts, pieces
from transports.lines import LineSplitter
from transports.outbox import Outbox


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
