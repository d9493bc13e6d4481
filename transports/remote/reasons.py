"""A server's own words for refusing a request, from the body of its HTTP response."""

import re
from typing import Final

from ..decoder import Unreadable, decode_tolerantly
from ..jsonrpc import Failure, RpcError

_MAX_LENGTH: Final = 1000
_VISIBLE_ASCII: Final = "".join(map(chr, range(0x21, 0x7F)))

# Words never decide alone that a session is lost. They only spare a second check, or rule one out.
speaks_of_session = re.compile(r"(?i)session|initiali[sz]").search
speaks_of_load = re.compile(r"(?i)rate.?limit|too.?many|throttl|quota|overload").search


def rpc_error_in(body: bytes | Unreadable) -> RpcError | None:
    decoded = decode_tolerantly(body) if isinstance(body, bytes) and b'"jsonrpc"' in body else None
    return decoded.error if isinstance(decoded, Failure) else None


def quoted(body: bytes | Unreadable) -> str:
    """Returns the words in brackets after a space, or nothing for a web page or an empty body."""
    if isinstance(body, Unreadable):
        return ""
    error = rpc_error_in(body)
    text = str(error) if error else body[: 8 * _MAX_LENGTH].decode(errors="replace").strip()
    if len(text) > _MAX_LENGTH:  # Not within a word, as half of a secret would not be scrubbed.
        text = text[:_MAX_LENGTH].rstrip(_VISIBLE_ASCII)
    return f" ({' '.join(text.split())})" if text and not text.startswith("<") else ""
