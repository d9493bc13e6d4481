"""W3C Trace Context and Baggage, which a request carries in `_meta` or in HTTP headers."""

import re
from collections.abc import Mapping
from typing import Final

from transports.jsonrpc import Fields, pack, read, without
from transports.protocol import TRACE_KEYS

_IDS_AND_FLAGS: Final = r"(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
# Only a version after 00 may have further fields, and ff is no version.
_TRACEPARENT: Final = re.compile(
    rf"00-{_IDS_AND_FLAGS}|(?!00|ff)[0-9a-f]{{2}}-{_IDS_AND_FLAGS}(?:-[!-~]*)?"
)


def without_invalid(meta: Fields) -> Fields:
    """Drop an invalid `traceparent`, a `tracestate` that has none, and what is not a string."""
    if meta.keys().isdisjoint(TRACE_KEYS):
        return meta
    invalid = [key for key in TRACE_KEYS if read(meta, key, str) is None]
    if not _TRACEPARENT.fullmatch(read(meta, "traceparent", str) or ""):
        invalid += "traceparent", "tracestate"
    return without(meta, *invalid)


def with_headers(meta: Fields, headers: Mapping[str, str]) -> Fields:
    """Take from the headers what `_meta` lacks. A `tracestate` stays with its own `traceparent`."""
    if "traceparent" not in headers and "baggage" not in headers:
        return meta
    meta = without_invalid(meta)
    keys = ("baggage",) if "traceparent" in meta else TRACE_KEYS
    return pack({key: headers.get(key) for key in keys}) | meta
