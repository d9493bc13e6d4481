from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transports.sandbox.hosts import loopback_ports, normalize, parse_host


@pytest.mark.parametrize(
    ("spelling", "others"),
    [
        ("example.com", ["Example.COM", "example.com.", " example.com ", "ｅxample。com"]),
        ("*.example.com:443", ["*.EXAMPLE.com.:0443"]),
        ("xn--bcher-kva.example", ["Bücher.example", "bu\u0308cher.example."]),
        ("*.xn--strae-oqa.de", ["*.straße.de"]),
        ("10.0.0.1", ["::ffff:10.0.0.1", "[::ffff:a00:1]", "10.0.0.1."]),
        ("[fd00::1]", ["fd00::1", "FD00:0::0001"]),
        ("[::1]:80", ["[0::1]:80"]),
        ("my_host", []),
        ("*", []),
        ("*:443", []),
    ],
)
def test_each_host_has_one_spelling(spelling, others):
    assert {str(parse_host(each)) for each in [spelling, *others]} == {spelling}


@pytest.mark.parametrize(
    ("remedy", "texts"),
    [
        ("only its host", ["https://example.com", "postgres://me:marker@db/x"]),
        ("each host alone", ["example.com/marker", "10.0.0.0/8"]),
        ("from 1 to 65535", ["a:0", "a:65536", "a:", "a:*", "a:80-90", "a:٨٠", "[::1]:marker"]),
        ("four numbers", ["127.1", "2130706433", "0x7f000001", "0177.0.0.1", "1.2.3.256"]),
        ("not an address", ["*.10.0.0.1"]),
        ("localhost:PORT", ["0.0.0.0", "[::]:80", "::ffff:0.0.0.0"]),
        ("at most 253", ["a." * 200]),
        ("international", ["\ud800.com", "é marker.com"]),
        ('"*.example.com"', ["", ".", "*.", ".a.com", "a..com", "*a.com", "a.*.com", "*.*", "a b"]),
        ('"*.example.com"', ["marker@a.com", "a,b", "[a.com]", "[::1", "fe80::1%eth0", "a\0b"]),
        ('"*.example.com"', ["a" * 64, "a.com..", "a\n.com"]),
    ],
)
def test_a_mistake_gets_its_remedy_and_is_not_quoted(remedy, texts):
    for text in texts:
        with pytest.raises(ValueError) as caught:
            parse_host(text)
        assert remedy in str(caught.value) and "marker" not in str(caught.value), text


def test_a_wildcard_matches_whole_labels_below_its_name():
    names = "a.example.com", "a.b.example.com", "example.com", "badexample.com", "example.com.x"
    assert [parse_host("*.example.com").matches(each, 1) for each in names] == [1, 1, 0, 0, 0]
    assert not parse_host("*").matches(ip_address("10.0.0.1"), 1)


def test_only_numbered_ports_of_loopback_are_forwarded():
    hosts = "LocalHost:1", "127.0.0.1:2", "[::1]:3", "localhost", "10.0.0.1:4", "*:5", "a.test:6"
    assert loopback_ports(hosts) == {1, 2, 3}


@given(st.text('aZ09.:-_[]*%xfé。\n\x1b"', max_size=12))
def test_what_is_accepted_is_plain_and_parses_to_itself(text):
    try:
        rule = parse_host(text)
    except ValueError:
        return
    assert parse_host(str(rule)) == rule
    assert set(str(rule)) <= set("abcdefghijklmnopqrstuvwxyz0123456789.:-_[]*")


def test_a_request_cannot_name_a_wildcard():
    with pytest.raises(ValueError):
        normalize("*")
