"""Shows untrusted text, with neither markup nor terminal escapes interpreted."""

from rich.text import Text
from textual.widgets import Static

from actors.display import printable


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def paragraph(text: object = "", style: str = "", *, id: str | None = None) -> Static:
    return Static(plain(text, style), id=id, markup=False)
