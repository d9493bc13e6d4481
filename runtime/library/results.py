"""The result of a tool call, in forms for a program and for a model."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Final

import msgspec

from transports.jsonrpc import Fields, pack, read

from .images import Image, image_in

MAX_TEXT: Final = 100_000
_ROOM_FOR_NOTE: Final = 200
_MAX_ANTHROPIC_IMAGE: Final = 5 << 20  # In Base64.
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
        return "\n".join(map(str, self._parts(max_image=0)))

    @property
    def text(self) -> str:
        """The result as text for a model, cut at 100,000 characters. `full_text` is not cut."""
        return _cut(self.full_text, MAX_TEXT)

    def to_anthropic(self, tool_use_id: str | None = None) -> dict[str, Any]:
        """Returns the result as a `tool_result` block of the Messages API."""
        # It refuses an image in an error.
        parts = self._for_model(max_image=0 if self.is_error else _MAX_ANTHROPIC_IMAGE)
        content = [
            {"type": "text", "text": each} if isinstance(each, str) else each.to_anthropic()
            for each in parts
        ]
        answers = {"tool_use_id": tool_use_id} if tool_use_id else {}
        return {"type": "tool_result", **answers, "content": content, "is_error": self.is_error}

    def to_openai(
        self, call_id: str | None = None, *, responses: bool = False
    ) -> list[dict[str, Any]]:
        """Returns the result as messages of Chat Completions, or input items of the Responses API.

        A tool's message holds only text, so a user's message with the images may follow it.
        """
        parts = self._for_model(max_image=math.inf)
        if self.is_error:  # Neither API has a flag for that.
            parts.insert(0, "The tool failed.")
        text = "\n".join(each for each in parts if isinstance(each, str))
        images = [each for each in parts if isinstance(each, Image)]
        if responses:
            items = [
                {"type": "input_text", "text": each}
                if isinstance(each, str)
                else {"type": "input_image", "image_url": each.url}
                for each in parts
            ]
            answers = {"call_id": call_id} if call_id else {}
            output = items if images else text
            return [{"type": "function_call_output", **answers, "output": output}]
        answers = {"tool_call_id": call_id} if call_id else {}
        if not images:
            return [{"role": "tool", **answers, "content": text}]
        note = "[Its images follow in the user's message.]"
        shown = [{"type": "image_url", "image_url": {"url": each.url}} for each in images]
        return [
            {"role": "tool", **answers, "content": f"{text}\n{note}".lstrip()},
            {"role": "user", "content": shown},
        ]

    def _for_model(self, max_image: float) -> list[str | Image]:
        """Return the texts and images in order. There is at least one, and no text is blank."""
        parts: list[str | Image] = []
        room = MAX_TEXT
        for kind, run in itertools.groupby(self._parts(max_image), type):
            if kind is Image:
                parts += run
            elif room > 0 and (text := "\n".join(map(str, run))).strip():
                parts.append(_cut(text, room))
                room -= len(text)
        if not parts and self.structured is not None:
            return [_cut(self._structured_text(), MAX_TEXT)]
        return parts or ["[No output.]"]

    def _parts(self, max_image: float) -> Iterator[str | Image]:
        """Yield each block as text, or as an image if it is one of up to so many characters."""
        for block in self.content:
            inner = block["resource"] if isinstance(block.get("resource"), dict) else block
            if isinstance(text := inner.get("text"), str):
                yield text
            elif max_image and (image := image_in(inner)) and len(image.data) <= max_image:
                yield image
            else:
                yield f"[{block.get('type')}: {inner.get('uri') or inner.get('mimeType')}]"
        if not self.content and "structuredContent" in self._fields:
            yield self._structured_text()

    def _structured_text(self) -> str:
        return msgspec.json.format(bytes(self._fields["structuredContent"])).decode()


def _cut(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    shown = max(room - _ROOM_FOR_NOTE, 0)
    return f"{text[:shown]}\n[Truncated: {len(text) - shown:,} more characters.]"
