"""A form built from a JSON Schema."""

import json
from typing import Any

from textual.app import ComposeResult
from textual.containers import VerticalGroup, VerticalScroll
from textual.events import DescendantFocus
from textual.widgets import Input, Select

from actors.display import one_line, printable

from .peer import Json
from .text import paragraph, plain

_ALL = ""  # Names the single field that is shown for a schema without properties.


class Form(VerticalScroll, can_focus=False):
    BINDINGS = (("up", "app.focus_previous"), ("down", "app.focus_next"))  # type: ignore[assignment]

    def __init__(self, schema: object, *, prefilled: bool) -> None:
        """Builds the form. `prefilled` fills in the schema's defaults.

        An elicitation wants its defaults sent back, whereas a tool applies its own.
        """
        super().__init__()
        self._prefilled = prefilled
        root = _object(schema)
        self._required = root["required"] if isinstance(root.get("required"), list) else []
        self._fields = {k: _simplified(v, root) for k, v in _object(root.get("properties")).items()}
        if not self._fields and root.get("additionalProperties"):
            self._fields = {_ALL: {"type": "object", "title": "Arguments"}}
        self._widgets: dict[str, Input | Select[int]] = {}

    def compose(self) -> ComposeResult:
        for name, field in self._fields.items():
            kind = (
                field.get("type")
                if field.get("type") in ("string", "integer", "number")
                else "JSON"
            )
            label = f"{name or field['title']}{' *' * (name in self._required)}"
            about = one_line(str(field.get("description") or ""), 200)
            default = field.get("default") if self._prefilled else None
            if choices := _choices(field):
                values = [value for _, value in choices]
                self._widgets[name] = Select(
                    [(plain(title), n) for n, (title, _) in enumerate(choices)],
                    value=values.index(default) if default in values else Select.NULL,
                    compact=True,
                )
            else:
                text = (
                    "" if default is None else default if kind == "string" else json.dumps(default)
                )
                hint = (
                    f"{kind}, by default {json.dumps(field['default'])}"
                    if "default" in field
                    else str(kind)
                )
                self._widgets[name] = Input(
                    printable(str(text)), placeholder=printable(hint), compact=True
                )
            yield VerticalGroup(paragraph(f"{label}  {about}", "bold"), self._widgets[name])

    def on_mount(self) -> None:
        # Textual's own first focus comes before the layout, and scrolls the first label away.
        self.screen.set_focus(next(iter(self._widgets.values()), None), scroll_visible=False)

    def on_descendant_focus(self, event: DescendantFocus) -> None:
        """Shows the field with its label."""
        if event.widget in self._widgets.values():
            self.scroll_to_widget(event.widget.query_ancestor(VerticalGroup), animate=False)

    def values(self) -> Json:
        """Returns what was entered. Raises ValueError with a message that says what to correct."""
        values: Json = {}
        for name, widget in self._widgets.items():
            field = self._fields[name]
            if isinstance(widget, Select):
                if isinstance(widget.value, int):
                    values[name] = _choices(field)[widget.value][1]
            elif widget.value:
                values[name] = _parsed(name or "Arguments", widget.value, field.get("type"))
            if name in self._required and name not in values:
                raise ValueError(f"{name} is required.")
        return dict(values.get(_ALL, {})) if _ALL in self._fields else values


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _simplified(schema: object, root: Json) -> Json:
    """Returns a field's schema with one `$ref` resolved and any "or null" removed."""
    field = _object(schema)
    options = field["anyOf"] if isinstance(field.get("anyOf"), list) else []
    if len(others := [each for each in options if each != {"type": "null"}]) == 1:
        field = _object(others[0]) | field
    return (
        _object(_object(root.get("$defs")).get(str(field.get("$ref")).rpartition("/")[2])) | field
    )


def _choices(field: Json) -> list[tuple[object, Any]]:
    if field.get("type") == "boolean":
        return [("yes", True), ("no", False)]
    if isinstance(field.get("enum"), list):
        return [(each, each) for each in field["enum"]]
    options = list(map(_object, field["oneOf"])) if isinstance(field.get("oneOf"), list) else []
    return [
        (each.get("title", each["const"]), each["const"]) for each in options if "const" in each
    ]


def _parsed(name: str, text: str, kind: object) -> object:
    if kind == "string":
        return text
    kinds = {"integer": (int,), "number": (int, float), "array": (list,), "object": (dict,)}
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    if type(value) not in kinds.get(str(kind), (type(value),)):
        raise ValueError(f"{name} must be a JSON {kind}.")
    return value
