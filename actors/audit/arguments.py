"""A call's arguments as the audit log holds them: JSON on one line, without secrets.

They may be many megabytes long, and decoding them whole would hold the GIL, even in a thread. So
they are read a few kilobytes at a time, and only a token that might have to change is decoded.
"""

import codecs
import re
from collections.abc import Generator, Iterator
from typing import Final

import msgspec

from actors.scrubbing import Scrubber

STEP: Final = 8192

# These are compiled on first use, as most configs log no arguments.
_STRING: Final = r'"[^"\\]*+(?:\\.[^"\\]*+)*"'
# Many readers of JSON fail on a bigger number. One that does not match is written as a string.
_NUMBER: Final = r"-?\d{1,100}+(?:\.\d{1,100}+)?(?:[eE](?:-\d{1,3}|\+?(?:30[0-8]|[0-2]?\d\d?)))?"
_TOKEN: Final = rf"({_STRING}|[\w.+-]+)"
_WHOLE_TOKENS: Final = (
    rf"(?:[\s,:\[\]{{}}]++|{_STRING}|(?:{_NUMBER}|true|false|null)(?=[\s,\]}}]))*".encode()
)
_WHOLE_CHARACTERS: Final = rb'[^"\\]*+(?:\\(?:[^u]|u(?![dD][89abAB])....|u....\\u....)[^"\\]*+)*'
_NUMBER_CHARACTERS: Final = rb"[\d.eE+-]*"
_ESCAPED_ASCII: Final = r"\\u00[2-7]"

_decode_string = msgspec.json.Decoder(str).decode


def encode_arguments(arguments: memoryview, scrubber: Scrubber) -> Iterator[bytes]:
    """Yield a valid JSON object again, in pieces that each take little time to make."""
    start = 0
    while start < len(arguments):
        end = _step(_WHOLE_TOKENS, arguments, start)
        if end > start:
            yield from _encode_tokens(str(arguments[start:end], errors="replace"), scrubber)
        else:
            end = yield from _encode_long_token(arguments, start, scrubber)
        start = end


def _step(pattern: bytes, data: memoryview, start: int) -> int:
    """Return how far a pattern matches within one step."""
    found = re.compile(pattern).match(data, start, start + STEP)
    assert found  # Each matches the empty text.
    return found.end()


def _encode_tokens(text: str, scrubber: Scrubber) -> Iterator[bytes]:
    text = text.replace("\n", "").replace("\r", "")  # In JSON they can only be white space.
    if not (scrubber.might_change(text) or re.search(_ESCAPED_ASCII, text)):
        yield text.encode()
        return
    *parts, last = re.split(_TOKEN, text)
    for punctuation, token in zip(parts[::2], parts[1::2], strict=True):
        yield punctuation.encode()
        value = _decode_string(token) if token[0] == '"' else token
        scrubbed = scrubber.scrub(value)
        yield token.encode() if scrubbed == value else msgspec.json.encode(scrubbed)
    yield last.encode()


def _encode_long_token(
    data: memoryview, start: int, scrubber: Scrubber
) -> Generator[bytes, None, int]:
    """Yield a string or a number as a string, and return where it ends."""
    quotes = int(data[start] == ord('"'))
    pattern = _WHOLE_CHARACTERS if quotes else _NUMBER_CHARACTERS
    at = start + quotes

    def pieces() -> Iterator[str]:
        nonlocal at
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        while (end := _step(pattern, data, at)) > at:
            yield _decode_string(f'"{utf8.decode(data[at:end])}"')
            at = end
        yield utf8.decode(b"", final=True)

    yield b'"'
    for piece in scrubber.scrub_pieces(pieces()):
        yield msgspec.json.encode(piece)[1:-1]
    yield b'"'
    assert at > start
    return at + quotes
