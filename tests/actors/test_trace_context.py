"""The trace context that a server gets, from a client's `_meta` and headers."""

import pytest

from transports.protocol import TRACE_KEYS

from .http_rig import HttpClient
from .rig import FakeServer, open_rig

ECHO = {"name": "mcp__s__echo"}
TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PARENT = {"traceparent": f"00-{TRACE}-{SPAN}-01"}
STATE, BAGGAGE = {"tracestate": "congo=t61"}, {"baggage": "user=alice"}
OTHER = {"traceparent": f"00-{'1' * 32}-{SPAN}-00", "tracestate": "rojo=1", "baggage": "a=b"}


def received(server):
    meta = server.asked("tools/call")[-1].params["_meta"]
    return {key: meta[key] for key in TRACE_KEYS if key in meta}


@pytest.mark.parametrize(
    ("traceparent", "is_valid"),
    [
        (f"00-{TRACE}-{SPAN}-01", True),
        (f"cc-{TRACE}-{SPAN}-09", True),
        (f"cc-{TRACE}-{SPAN}-01-a-later-field", True),
        (f"cc-{TRACE}-{SPAN}-01.more", False),
        (f"00-{TRACE}-{SPAN}-01-more", False),
        (f"ff-{TRACE}-{SPAN}-01", False),
        (f"00-{'0' * 32}-{SPAN}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"00-{TRACE.upper()}-{SPAN}-01", False),
        (f"00-{TRACE}-{SPAN}-01, 00-{TRACE}-{SPAN}-01", False),
        ("", False),
        (7, False),
    ],
)
async def test_an_invalid_traceparent_goes_with_its_state(autojump_clock, traceparent, is_valid):
    sent = {"traceparent": traceparent} | STATE | BAGGAGE
    async with open_rig(server := FakeServer()) as rig:
        await rig.client().ask("tools/call", **ECHO, meta=sent)
        assert received(server) == (sent if is_valid else BAGGAGE)
        await HttpClient(rig).post_modern("tools/call", ECHO, **sent)
        assert received(server) == (sent if is_valid else BAGGAGE)


@pytest.mark.parametrize(
    ("meta", "headers", "expected"),
    [
        ({}, BAGGAGE, BAGGAGE),
        (BAGGAGE, {}, BAGGAGE),
        (STATE, {}, {}),
        ({"baggage": {"user": "alice"}}, {}, {}),
        (PARENT, OTHER, PARENT | {"baggage": "a=b"}),
        (BAGGAGE, OTHER, OTHER | BAGGAGE),
        ({"traceparent": "00-1"} | STATE, PARENT, PARENT),
    ],
)
async def test_the_headers_give_what_meta_lacks(autojump_clock, meta, headers, expected):
    async with open_rig(server := FakeServer()) as rig:
        await HttpClient(rig).post_modern("tools/call", ECHO, meta, **headers)
        assert received(server) == expected
