"""The dialogs in which the person at the console answers approvals and elicitations."""

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Static

from .arguments import Arguments
from .forms import Form
from .peer import Json
from .text import Heading, paragraph, plain, visible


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
    BINDINGS = tuple(
        (way.replace("_", ""), f"scroll_arguments('{way}')")
        for way in ("up", "down", "page_up", "page_down", "home", "end")
    )  # type: ignore[assignment]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Heading(paragraph(f"{visible(self.params['client'])} wants to call", "dim"))
            yield Heading(paragraph(visible(self.params["tool"]), "bold"))
            yield Arguments(self.params["arguments"])
            with Horizontal(classes="buttons"):
                yield Button("Deny", "error", id="deny")
                yield Button("Allow once", "success", id="once")
                yield Button("Always allow this tool", "warning", id="always")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss({"answer": event.button.id})

    def action_scroll_arguments(self, way: str) -> None:
        getattr(self.query_one(Arguments), f"scroll_{way}")(animate=False)

    def action_refuse(self) -> None:
        self.dismiss({"answer": "deny"})


class ElicitationDialog(Dialog):
    AUTO_FOCUS = "#decline"  # If the form has no field.

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Heading(paragraph(self.params.get("message", "")))
            if self.params.get("mode") == "url":
                url = visible(str(self.params.get("url")))
                yield Heading(paragraph(f"Open this, then accept:\n{url}", "bold"))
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
