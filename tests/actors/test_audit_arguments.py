"""Arguments are encoded in steps, and come out as if they had been decoded and scrubbed whole."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.audit import arguments
from actors.scrubbing import Scrubber, scrub

SECRETS = ['open"sesame', "nothing", "tökén😀"]

texts = st.lists(st.text() | st.sampled_from([*SECRETS, "\nothing", "\\", "😀" * 9])).map("".join)
numbers = st.integers(-(10**20), 10**20) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=10,
)


def pieces(data, secrets=SECRETS):
    return list(arguments.encode_arguments(memoryview(data), Scrubber(secrets)))


def scrubbed(value):
    if isinstance(value, dict):
        return {scrubbed(key): scrubbed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(scrubbed, value))
    return scrub(value, SECRETS) if isinstance(value, str) else value


@given(values, st.booleans(), st.sampled_from([None, 1]), st.integers(30, 60))
def test_where_the_steps_end_makes_no_difference(value, ascii, indent, step):
    data = json.dumps({"a": value}, ensure_ascii=ascii, indent=indent).encode()
    with mock.patch.object(arguments, "STEP", step):
        line = b"".join(pieces(data))
    assert json.loads(line) == {"a": scrubbed(value)} and b"\n" not in line


@pytest.mark.parametrize(
    "value", ["x" * 200_000, "\n" * 200_000, [0] * 100_000, ["nothing"] * 9999]
)
def test_no_piece_is_much_longer_than_a_step(value):
    assert max(map(len, pieces(json.dumps({"a": value}).encode()))) < 2 * arguments.STEP


@pytest.mark.parametrize("length", [1, 20_000])
def test_bytes_that_are_not_utf8_are_replaced(length):
    line = b"".join(pieces(b'{"a":"%b"}' % (b"\xe2" * length)))
    assert json.loads(line.decode()) == {"a": "\ufffd" * length}


def test_a_number_that_readers_would_fail_on_becomes_a_string():
    line = b"".join(pieces(b'{"a":%b}' % (b"9" * 20_000)))
    assert json.loads(line) == {"a": "9" * 20_000}
