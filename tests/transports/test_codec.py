import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transports.decoder import Batch, Unreadable, decode, decode_tolerantly
from transports.jsonrpc import Failure, Notification, Request, Success, encode, members, pack, read
from transports.members import MAX_MEMBERS

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e9, 1e9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.text(), values, max_size=4)


@given(st.integers() | st.text(), objects, st.sampled_from([None, 2]), st.booleans())
def test_a_request_leaves_as_it_came_on_one_line(id, params, indent, ascii_only):
    sent = {"jsonrpc": "2.0", "id": id, "method": "m", "params": params}
    data = encode(decode(json.dumps(sent, indent=indent, ensure_ascii=ascii_only).encode()))
    assert json.loads(data) == sent
    assert b"\n" not in data


def test_numbers_keep_their_very_digits():
    data = b'{"jsonrpc":"2.0","id":1,"result":{"n":[18446744073709551617,1.10,1e999]}}'
    assert encode(decode_tolerantly(data)) == data


@given(st.binary() | values.map(lambda value: json.dumps(value).encode()))
def test_nothing_makes_a_decoder_raise(data):
    for decoder in decode, decode_tolerantly:
        assert isinstance(decoder(data), Unreadable | Batch)


@pytest.mark.parametrize(
    "text, mended",
    [
        (b"a\xffb", "a\ufffdb"),
        (rb"cut \ud83d", "cut \ufffd"),
        (rb"\ude00 \ud83d\ude00 \\ud83d", "\ufffd \U0001f600 \\ud83d"),
    ],
)
def test_broken_text_is_mended_for_servers_and_refused_for_clients(text, mended):
    message = decode_tolerantly(b'{"jsonrpc":"2.0","id":1,"result":{"t":"%b"}}' % text)
    assert read(message.result, "t", str) == mended
    refused = decode(b'{"jsonrpc":"2.0","id":7,"method":"m","params":{"t":"%b"}}' % text)
    assert (type(refused), refused.id) == (Unreadable, 7)


@pytest.mark.parametrize(
    "payload", [b'{"n":NaN}', b"[" * 100_000 + b"]" * 100_000, b'"text"'], ids=len
)
@pytest.mark.parametrize(
    "form",
    [b'{"jsonrpc": "2.0", "id": 12, "result": %b}', b'{"result":%b,"jsonrpc":"2.0","id":12}'],
)
def test_an_unreadable_reply_still_names_its_request(form, payload):
    message = decode_tolerantly(form % payload)
    assert (type(message), message.id, message.is_response) == (Unreadable, 12, True)


@pytest.mark.parametrize(
    "line",
    [
        b'{"id": 12, "error": "a log line"}',
        b'got {"jsonrpc":"2.0","id":12,"method":"tools/call"}',
        b'got {"jsonrpc":"2.0","id":12,"error":{"code":1,"message":"m"}}',
    ],
)
def test_log_lines_are_not_taken_for_messages(line):
    message = decode_tolerantly(line)
    assert (type(message), message.id) == (Unreadable, None)


@pytest.mark.parametrize(
    "line, kind",
    [
        (b'Loading...{"jsonrpc":"2.0","id":1,"result":{}}', Success),
        (b'\xef\xbb\xbf{"jsonrpc":"2.0","id":1,"method":"ping"}\r', Request),
        (b'{"id":1,"result":{},"error":null}', Success),
        (b'{"jsonrpc":"2.0","id":1,"result":null}', Success),
        (b'{"jsonrpc":"2.0","id":null,"method":"notifications/x"}', Notification),
        (b'{"jsonrpc":"2.0","id":1,"error":"boom"}', Failure),
    ],
)
def test_sloppy_servers_are_understood(line, kind):
    assert type(decode_tolerantly(line)) is kind


def test_an_error_keeps_its_unknown_fields():
    sent = {"jsonrpc": "2.0", "id": 1, "error": {"code": 5, "message": "m", "data": None, "x": 1}}
    assert json.loads(encode(decode_tolerantly(json.dumps(sent).encode()))) == sent


@pytest.mark.parametrize("count", [MAX_MEMBERS, MAX_MEMBERS + 1])
def test_an_object_that_is_decoded_has_a_limit_on_its_members(count):
    many = {f"k{number}": number for number in range(count)}
    message = decode(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "m", "params": many}).encode()
    )
    if count > MAX_MEMBERS:
        assert message.id == 1 and "over 1000 members" in str(message.error)
        assert members(pack({"_meta": many}), "_meta") == {}
    else:
        assert json.loads(encode(message))["params"] == many
        assert members(pack({"_meta": many}), "_meta") == message.params


@pytest.mark.parametrize(
    "data",
    [
        b"[%b0]" % (b"0," * 1_000_000),
        b'{"params":{%b"":0}}' % b"".join(b'"%d":0,' % n for n in range(200_000)),
    ],
    ids=["batch", "params"],
)
def test_too_many_parts_are_refused_without_being_kept(data):
    tracemalloc.start()
    try:
        assert isinstance(decode(data), Unreadable)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("padding", [0, 1000])
def test_a_batch_holds_up_to_1000_messages(padding):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"pad": "x" * padding}}
    assert isinstance(decode(json.dumps([ping] * 1000).encode()), Batch)
    assert "1 to 1000 messages" in str(decode(json.dumps([ping] * 1001).encode()).error)
