import itertools

from hypothesis import given
from hypothesis import strategies as st

from transports.decoder import Unreadable
from transports.remote.events import EventParser, ServerSentEvent

lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff")).map(str.encode)
events = st.tuples(
    st.sampled_from([b"message", b"endpoint"]), st.lists(lines, min_size=1, max_size=3)
)


def feed(parser, data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [event for a, b in itertools.pairwise(edges) for event in parser.feed(data[a:b])]


@given(st.lists(events), st.sampled_from([b"\n", b"\r", b"\r\n"]), st.lists(st.integers(0)))
def test_events_survive_any_split_and_line_end(sent, end, cuts):
    stream = [b"\xef\xbb\xbfretry: 250"]
    for number, (name, data) in enumerate(sent):
        stream += [b": comment", b"event:" + name, b"id: %d" % number]
        stream += [*(b"data: " + line for line in data), b""]
    parser = EventParser()
    got = feed(parser, end.join([*stream, b""]), cuts)
    assert got == [ServerSentEvent(name, b"\n".join(data)) for name, data in sent]
    assert (parser.retry, parser.last_id) == (0.25, b"%d" % (len(sent) - 1) if sent else b"")


@given(
    st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"id", b"x"])),
    st.lists(st.integers(0)),
)
def test_any_bytes_read_the_same_however_they_are_split(pieces, cuts):
    data = b"".join(pieces)
    assert feed(EventParser(), data, cuts) == EventParser().feed(data)


def test_an_event_cut_short_gives_neither_its_data_nor_its_id():
    parser = EventParser()
    assert parser.feed(b"id: 1\ndata: a\n\nid: 2\ndata: b") == [ServerSentEvent(b"message", b"a")]
    parser.restart()
    assert parser.feed(b"data: c\n\n") == [ServerSentEvent(b"message", b"c")]
    assert parser.last_id == b"1"


def test_an_oversized_event_names_its_request_and_spares_the_next():
    big = b'data: {"jsonrpc":"2.0","id":7,"result":"%b"}\n\ndata: ok\n\n' % (b"x" * 9000)
    first, second = EventParser(limit=2000).feed(big)
    assert isinstance(first.data, Unreadable) and first.data.id == 7
    assert second.data == b"ok"


def test_only_the_streams_first_bom_is_dropped_however_it_is_split():
    stream = b"\xef\xbb\xbfdata:a\n\xef\xbb\xbf\xef\xbb\xbfdata:b\n\n"
    for step in 1, len(stream):
        parser = EventParser()
        events = [e for n in range(0, len(stream), step) for e in parser.feed(stream[n : n + step])]
        assert [each.data for each in events] == [b"a"]
