"""The arguments of a call, laid out for the person who is to approve it.

The JSON is read as text, since parsing would hide a repeated key and round a number.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from rich.cells import chop_cells
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from .text import visible

_TOKEN: Final = re.compile(r'("(?:[^"\\]++|\\.)*+")\s*(:?)|\{\s*\}|\[\s*\]|[][{},]|[^][{},\s]+')
_SHORT: Final = 60
_MAX_DEPTH: Final = 10  # Past this, nesting is not indented further.
_DIM: Final = Style(dim=True)


class Line(NamedTuple):
    margin: str
    text: str

    def wrapped(self, width: int) -> Iterator["Line"]:
        """Only the first row has the line's number, so a wrap does not pass for a line break."""
        margin = self.margin
        for text in chop_cells(self.text, max(width - len(margin), 2)) or [""]:
            yield Line(margin, text)
            margin = "┆ ".rjust(len(self.margin) or 4)


def lines_of(arguments: Mapping[str, str]) -> Iterator[Line]:
    """Takes the JSON of each argument. Short ones come first, so that none is easy to miss."""
    for name in sorted(arguments, key=lambda name: not _is_short(arguments[name])):
        label = name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
        yield from _lines_of_value(f"{label}: ", arguments[name])


def _lines_of_value(line: str, value: str) -> Iterator[Line]:
    depth = 0

    def end_line() -> Iterator[Line]:
        nonlocal line
        if line not in ("", ","):
            yield Line("  " * min(depth, _MAX_DEPTH), visible(line))
        line = ""

    for found in _TOKEN.finditer(value):
        token, string, colon = found[0], found[1], found[2]
        if colon:
            line += f"{json.dumps(json.loads(string), ensure_ascii=False)}: "
        elif string and not _is_short(string):
            yield from end_line()
            yield from _numbered(json.loads(string))
        elif string:
            line += f'"{json.loads(string)}"'
        elif token in ("}", "]"):
            yield from end_line()
            depth, line = depth - 1, token
        else:
            line += token
            if token in ("{", "[", ","):
                yield from end_line()
                depth += token != ","
    yield from end_line()


def _is_short(value: str) -> bool:
    """Whether it fits after its name, and has neither a line break nor a quote within."""
    return len(value) <= _SHORT and not re.search(r'\\(?:[n"]|u00(?:0[aA]|22))', value)


def _numbered(text: str) -> Iterator[Line]:
    """The margin keeps a file's lines from passing for further arguments."""
    lines = text.split("\n")
    digits = max(len(str(len(lines))), 3)
    for number, line in enumerate(lines, 1):
        yield Line(f"{number:{digits}}│ ", visible(line))


class Arguments(ScrollView, can_focus=False):
    """It draws only the rows in view, and its border says how many are not."""

    def __init__(self, arguments: Mapping[str, str]) -> None:
        super().__init__()
        self._lines = list(lines_of(arguments)) or [Line("No arguments.", "")]
        self._rows: list[Line] = []

    def on_resize(self) -> None:
        if (width := self.scrollable_content_region.width) != self.virtual_size.width:
            self._rows = [row for line in self._lines for row in line.wrapped(width)]
            self.virtual_size = Size(width, len(self._rows))
        self._count_rows_below()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._count_rows_below()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        margin, text = self._rows[index] if index < len(self._rows) else ("", "")
        strip = Strip([Segment(margin, _DIM), Segment(text)])
        return strip.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _count_rows_below(self) -> None:
        below = len(self._rows) - self.scroll_offset.y - self.size.height
        self.border_subtitle = f"{below:,} more below: ↓, PgDn, End" if below > 0 else ""
