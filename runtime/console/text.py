"""Shows untrusted text, with neither markup nor terminal escapes interpreted."""

import re

from rich.text import Text
from textual.containers import VerticalScroll
from textual.widgets import Static

from actors.display import printable

# Python calls these printable, yet they show nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def paragraph(text: object = "", style: str = "", *, id: str | None = None) -> Static:
    return Static(plain(text, style), id=id, markup=False)


def visible(text: str) -> str:
    """Returns one line, in which every character but the space shows."""
    if text.isascii() and text.isprintable():
        return text
    unseen = [each for each in set(text) if not each.isprintable() or _BLANK.match(each)]
    marks = {ord(each): f"«{ascii(each)[1:-1]}»" for each in unseen}
    return text.translate(marks | {ord("\t"): "→   "})


class Heading(VerticalScroll):
    """Text of any length, which scrolls rather than push what follows it off the screen."""

    def allow_focus(self) -> bool:
        return self.max_scroll_y > 0
