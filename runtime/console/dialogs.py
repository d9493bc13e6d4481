"""The dialogs in which the person at the console answers approvals and elicitations."""

import json

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Static

from .forms import Form
from .peer import Json
from .text import paragraph, plain


class Dialog(ModalScreen[Json]):
    BINDINGS = (
        ("left,up", "app.focus_previous"),
        ("right,down", "app.focus_next"),
        ("escape", "refuse", "Refuse"),
    )  # type: ignore[assignment]

    def __init__(self, params: Json) -> None:
        super().__init__()
        self.params = params


class ApprovalDialog(Dialog):
    AUTO_FOCUS = "#deny"  # It may open while the user is typing, and Enter must not approve.

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield paragraph(f"{self.params['client']} wants to call", "dim")
            yield paragraph(self.params["tool"], "bold")
            with VerticalScroll():
                yield paragraph(json.dumps(self.params["arguments"], indent=2, ensure_ascii=False))
            with Horizontal(classes="buttons"):
                yield Button("Deny", "error", id="deny")
                yield Button("Allow once", "success", id="once")
                yield Button("Always allow this tool", "warning", id="always")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss({"answer": event.button.id})

    def action_refuse(self) -> None:
        self.dismiss({"answer": "deny"})


class ElicitationDialog(Dialog):
    AUTO_FOCUS = "Input, Select, #decline"

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            with VerticalScroll(can_focus=False):
                yield paragraph(self.params.get("message", ""))
                if self.params.get("mode") == "url":
                    yield paragraph(f"Open this, then accept:\n{self.params.get('url')}", "bold")
                yield Form(self.params.get("requestedSchema"), prefilled=True)
            yield paragraph(id="mistake")
            with Horizontal(classes="buttons"):
                yield Button("Decline", "error", id="decline")
                yield Button("Accept", "success", id="accept")

    @on(Input.Submitted)
    @on(Button.Pressed, "#accept")
    def accept(self) -> None:
        try:
            content = (
                {}
                if self.params.get("mode") == "url"
                else {"content": self.query_one(Form).values()}
            )
        except ValueError as error:
            self.query_one("#mistake", Static).update(plain(error, "red"))
        else:
            self.dismiss({"action": "accept", **content})

    @on(Button.Pressed, "#decline")
    def decline(self) -> None:
        self.dismiss({"action": "decline"})

    def action_refuse(self) -> None:
        self.dismiss({"action": "cancel"})
