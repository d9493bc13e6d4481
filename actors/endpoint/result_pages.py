"""The pages of results that are too long for a model. Only the caller can read them."""

import re
import secrets
from collections import OrderedDict
from typing import Final

import attrs
import trio

from actors.permissions import ClientLifetime
from transports.jsonrpc import Fields, members, pack, raw, read, without

PREFIX: Final = "mcp://result/"
LIFETIME: Final = 900.0
MAX_CHARACTERS: Final = 200_000_000
MAX_KEPT: Final = 10_000
GONE: Final = "This result has expired, or is not yours. Call the tool again."
_ROOM_FOR_NOTE: Final = 300
_PAGE = re.compile(r"mcp://result/(\w+)(?:\?offset=(\d{1,12}))?")


@attrs.frozen
class _PagedResult:
    text: str
    limit: int
    owner: ClientLifetime
    expires: float


class ResultPages:
    def __init__(self) -> None:
        self._kept: OrderedDict[str, _PagedResult] = OrderedDict()  # Oldest first.
        self._characters = 0

    def shorten(
        self, result: Fields, limit: int, owner: ClientLifetime, how: str, *, typed: bool
    ) -> Fields:
        """Replace a long result's text with its first page, and keep the rest.

        A `typed` result keeps its structured content, which a client checks against a schema.
        """
        if sum(map(len, result.values())) <= limit:
            return result
        blocks = read(result, "content", list[Fields]) or []
        texts = [_text_of(block) for block in blocks]
        text = "\n".join(each for each in texts if each is not None)
        structure = bytes(result.get("structuredContent", b"")).decode()
        if len(structure) > limit and not typed:
            result = without(result, "structuredContent")
            text = text if len(text) > limit else "\n".join(filter(None, [text, structure]))
        if len(text) <= limit:
            return result
        id = secrets.token_hex(16)
        self._kept[id] = _PagedResult(text, limit, owner, trio.current_time() + LIFETIME)
        self._characters += len(text)
        self.expire()
        preview, following = _page(id, text, 0, limit, how)
        link = {
            "type": "resource_link",
            "uri": following,
            "name": "The rest",
            "mimeType": "text/plain",
        }
        others = [block for block, each in zip(blocks, texts, strict=True) if each is None]
        return result | {"content": raw([pack({"type": "text", "text": preview}), link, *others])}

    def page(self, uri: str, limit: int | None, reader: ClientLifetime, how: str) -> str | None:
        """With no limit, as after a reload has switched paging off, pages keep their length."""
        self.expire()
        found = _PAGE.fullmatch(uri)
        if found and (kept := self._kept.get(found[1])) and kept.owner is reader:
            return _page(found[1], kept.text, int(found[2] or 0), limit or kept.limit, how)[0]
        return None

    def expire(self) -> None:
        while self._kept:
            oldest = next(iter(self._kept.values()))
            crowded = self._characters > MAX_CHARACTERS or len(self._kept) > MAX_KEPT
            if not crowded and oldest.expires > trio.current_time():
                return
            self._characters -= len(self._kept.popitem(last=False)[1].text)


def _text_of(block: Fields) -> str | None:
    return read(members(block, "resource") or block, "text", str)


def _page(id: str, text: str, start: int, limit: int, how: str) -> tuple[str, str]:
    end = start + max(limit - _ROOM_FOR_NOTE, limit // 2, 1)
    following = f"{PREFIX}{id}?offset={end}"
    if end >= len(text):
        return text[start:], following
    note = f"[{len(text) - end:,} more characters. To go on, {how} {following}]"
    return f"{text[start:end]}\n{note}", following
