"""The heads of HTTP responses, and the refusals that end a connection."""

import time
from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus
from typing import Final
from wsgiref.handlers import format_date_time

_STATUS_LINES: Final = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus
}
CONTINUE: Final = _STATUS_LINES[HTTPStatus.CONTINUE] + b"\r\n"


def encode_head(status: int, headers: Mapping[str, str]) -> bytes:
    """Raises KeyError or ValueError for what HTTP cannot carry."""
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    if not lines.count("\r") == lines.count("\n") == len(headers):
        raise ValueError("a header holds a line break")
    date = _date_line(int(time.time()))
    return b"%b%b%b\r\n" % (_STATUS_LINES[status], date, lines.encode("latin-1"))


@lru_cache(maxsize=1)
def _date_line(second: int) -> bytes:
    return f"date: {format_date_time(second)}\r\n".encode()


def encode_refusal(status: int, reason: str) -> tuple[bytes, bytes]:
    """Returns the head and the body of a connection's last response."""
    body = f"{reason}\n".encode()
    headers = {"content-type": "text/plain", "content-length": str(len(body))}
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        headers["retry-after"] = "1"
    return encode_head(status, headers | {"connection": "close"}), body
