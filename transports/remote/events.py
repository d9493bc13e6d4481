"""The parser of server-sent events. It works on bytes, as text also has line breaks at U+2028."""

from codecs import BOM_UTF8
from typing import Final

from msgspec import Struct

from ..decoder import MAX_MESSAGE_SIZE, Decoded, Unreadable, decode_tolerantly
from ..lines import MessageBuffer

# The limit for every line except a data line.
_MAX_LINE: Final = 4096


class ServerSentEvent(Struct, frozen=True):
    name: bytes
    data: bytes | Unreadable

    def message(self) -> Decoded | None:
        if self.name != b"message" or not self.data:
            return None
        return self.data if isinstance(self.data, Unreadable) else decode_tolerantly(self.data)


class EventParser:
    """Parses one event stream and its resumptions. An event that was cut short is dropped."""

    def __init__(self, limit: int = MAX_MESSAGE_SIZE) -> None:
        self._limit = limit
        self.last_id = b""
        self.retry: float | None = None  # Seconds.
        self.restart()

    def restart(self) -> None:
        self._data = MessageBuffer(self._limit)
        self._line, self._name, self._id = b"", b"", self.last_id
        self._after_cr = self._in_data = self._has_data = False
        self._at_start = True

    @property
    def held(self) -> int:
        return self._data.held

    def feed(self, data: bytes) -> list[ServerSentEvent]:
        if not data:
            return []
        after_cr, self._after_cr = self._after_cr, data.endswith(b"\r")
        if after_cr:
            data = data.removeprefix(b"\n")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *ended, rest = data.split(b"\n") if b"\n" in data else [data]
        events = []
        for piece in ended:
            self._extend_line(piece)
            if event := self._end_line():
                events.append(event)
        self._extend_line(rest)
        return events

    def _extend_line(self, piece: bytes) -> None:
        if self._in_data:
            return self._data.add(piece)
        line = self._line + piece
        if self._at_start and len(line) >= len(BOM_UTF8):
            line, self._at_start = line.removeprefix(BOM_UTF8), False
        if line.startswith(b"data:") and line != b"data:":
            self._in_data, self._line = True, b""
            self._add_data_line(line[5:].removeprefix(b" "))
        else:
            self._line = line[:_MAX_LINE]

    def _add_data_line(self, start: bytes) -> None:
        if self._has_data:
            self._data.add(b"\n")
        self._has_data = True
        self._data.add(start)

    def _end_line(self) -> ServerSentEvent | None:
        line, self._line, self._at_start = self._line, b"", False
        if self._in_data:
            self._in_data = False
        elif not line:
            return self._dispatch()
        else:
            field, _, value = line.partition(b":")
            self._set(field, value.removeprefix(b" "))
        return None

    def _set(self, field: bytes, value: bytes) -> None:
        if field == b"data":
            self._add_data_line(value)
        elif field == b"event":
            self._name = value
        elif field == b"id" and b"\0" not in value:
            self._id = value
        elif field == b"retry" and value.isdigit():
            self.retry = float(value) / 1000

    def _dispatch(self) -> ServerSentEvent | None:
        event = (
            ServerSentEvent(self._name or b"message", self._data.take()) if self._has_data else None
        )
        self.last_id, self._name, self._has_data = self._id, b"", False
        return event
