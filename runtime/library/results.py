"""The result of a tool call, in forms for a program and for a model."""

from collections.abc import Iterator
from typing import Any, Final

import msgspec

from transports.jsonrpc import Fields, pack, read

MAX_TEXT: Final = 100_000
_ROOM_FOR_NOTE: Final = 200
_BLOCKS: Final = list[dict[str, Any]]


class Result:
    """The result of a call. A tool of your own may also build and return one."""

    _content: list[dict[str, Any]] | None = None

    def __init__(
        self,
        content: list[dict[str, Any]],
        *,
        structured: object = None,
        is_error: bool = False,
    ) -> None:
        members = {"content": content, "structuredContent": structured, "isError": is_error or None}
        self._fields = pack(members)

    @classmethod
    def _of(cls, fields: Fields) -> "Result":
        self = cls.__new__(cls)
        self._fields = fields
        return self

    def __repr__(self) -> str:
        return f"Result(text={self.text[:200]!r}, is_error={self.is_error})"

    @property
    def content(self) -> list[dict[str, Any]]:
        """The content blocks, as MCP defines them."""
        if self._content is None:
            self._content = read(self._fields, "content", _BLOCKS) or []
        return self._content

    @property
    def structured(self) -> Any:
        return read(self._fields, "structuredContent", object)

    @property
    def is_error(self) -> bool:
        return bool(read(self._fields, "isError", bool))

    @property
    def raw(self) -> dict[str, Any]:
        """Every member that the server sent."""
        return {key: msgspec.json.decode(value) for key, value in self._fields.items()}

    @property
    def full_text(self) -> str:
        return "\n".join(self._texts())

    @property
    def text(self) -> str:
        """The result as text for a model, cut at 100,000 characters. `full_text` is not cut."""
        if len(whole := self.full_text) <= MAX_TEXT:
            return whole
        shown = MAX_TEXT - _ROOM_FOR_NOTE
        return f"{whole[:shown]}\n[Truncated: {len(whole) - shown:,} more characters.]"

    def _texts(self) -> Iterator[str]:
        for block in self.content:
            inner = block["resource"] if isinstance(block.get("resource"), dict) else block
            if isinstance(text := inner.get("text"), str):
                yield text
            else:
                yield f"[{block.get('type')}: {inner.get('uri') or inner.get('mimeType')}]"
        if not self.content and "structuredContent" in self._fields:
            yield msgspec.json.format(bytes(self._fields["structuredContent"])).decode()
