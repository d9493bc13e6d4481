"""Other people's text, with no markup and no escapes."""

from rich.text import Text
from textual.widgets import Static

from actors.display import printable


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def paragraph(text: object = "", style: str = "", *, id: str | None = None) -> Static:
    return Static(plain(text, style), id=id, markup=False)
