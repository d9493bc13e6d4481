import pytest
from hypothesis import given
from hypothesis import strategies as st

from transports.http.mirrors import find_mirrors, first_mismatch, mirrored, unwrap, wrap
from transports.jsonrpc import pack


def annotated(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


@given(st.text() | st.just("=?base64?literal?="))
def test_any_text_makes_a_safe_header(text):
    value = wrap(text)
    assert value.isascii() and value.isprintable() and value == value.strip()
    assert unwrap(value) == text


@pytest.mark.parametrize(
    "properties",
    [
        {"a": annotated("")},
        {"a": annotated("Line\nBreak")},
        {"a": annotated("N", "number")},
        {"a": annotated("Same"), "b": annotated("sAME")},
        {"a": {"type": "array", "items": annotated("Item")}},
        {"a": {"anyOf": [annotated("Either")]}},
    ],
)
def test_invalid_annotations(properties):
    with pytest.raises(ValueError, match="x-mcp-header"):
        find_mirrors({"properties": properties})


def test_headers_follow_the_arguments():
    inner = {"properties": {"n": annotated("N", "integer")}}
    mirrors = find_mirrors(
        {"properties": {"on": annotated("On", "boolean"), "deep": inner, "off": annotated("Off")}}
    )
    params = pack({"arguments": {"on": True, "deep": {"n": 42}, "off": None}})
    headers = mirrored(mirrors, params)
    assert headers == {"mcp-param-on": "true", "mcp-param-n": "42"}
    assert first_mismatch(mirrors, params, headers | {"mcp-param-n": "42.0"}) is None
    assert first_mismatch(mirrors, params, headers | {"mcp-param-n": "43"}) == "mcp-param-n"
    assert first_mismatch(mirrors, params, headers | {"mcp-param-off": "x"}) == "mcp-param-off"
