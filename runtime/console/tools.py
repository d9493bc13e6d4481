"""The list of tools, and the screen on which one is called."""

from contextlib import suppress

import msgspec
from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import Screen
from textual.widgets import Button, Footer, Input, OptionList, ProgressBar, Static

from actors.display import one_line
from runtime.errors import RequestError

from .forms import Form
from .peer import ControlClient, Json
from .text import Heading, paragraph, plain

_MAX_SHOWN = 300


class Tools(Vertical):
    BINDINGS = (("down", "app.focus_next"),)  # type: ignore[assignment]

    def __init__(self, mcp: ControlClient) -> None:
        super().__init__()
        self._mcp = mcp
        self._tools: list[Json] = []
        self._shown: list[Json] = []

    def compose(self) -> ComposeResult:
        yield Input(placeholder="Search", compact=True)
        yield OptionList(markup=False)

    def on_mount(self) -> None:
        self.update()

    @work(exclusive=True)
    async def update(self) -> None:
        with suppress(RequestError):
            self._tools = (await self._mcp.request("tools/list"))["tools"]
            self._filter()

    @on(Input.Changed)
    def _filter(self) -> None:
        words = self.query_one(Input).value.casefold().split()

        def holds_all(text: str) -> bool:
            return all(word in text.casefold() for word in words)

        found = [t for t in self._tools if holds_all(f"{t['name']} {t.get('description', '')}")]
        self._shown = sorted(found, key=lambda tool: not holds_all(tool["name"]))[:_MAX_SHOWN]
        options = self.query_one(OptionList).clear_options()
        options.add_options(
            Text.assemble(
                plain(t["name"], "bold"),
                "  ",
                plain(one_line(t.get("description", ""), 200), "dim"),
            )
            for t in self._shown
        )
        options.highlighted = 0 if self._shown else None
        options.border_title = f"{len(found)} of {len(self._tools)}"

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _open(self) -> None:
        if (index := self.query_one(OptionList).highlighted) is not None:
            self.app.push_screen(CallScreen(self._mcp, self._shown[index]))


class CallScreen(Screen[None]):
    AUTO_FOCUS = "Button"  # If the form has no field.
    BINDINGS = (("escape", "back", "Cancel or close"),)  # type: ignore[assignment]

    def __init__(self, mcp: ControlClient, tool: Json) -> None:
        super().__init__()
        self._mcp = mcp
        self._tool = tool
        self._calling = False

    def compose(self) -> ComposeResult:
        yield paragraph(self._tool["name"], "bold reverse")
        yield Heading(paragraph(self._tool.get("description", ""), "dim"))
        yield Form(self._tool["inputSchema"], prefilled=False)
        with Horizontal(id="controls"):
            yield Button("Call", "primary", compact=True)
            yield ProgressBar(total=1, show_eta=False)
            yield paragraph(id="progress-message")
        with VerticalScroll(classes="detail") as result:
            result.border_title = "Result"
            yield paragraph(id="result")
        yield Footer()

    @on(Input.Submitted)
    @on(Button.Pressed)
    def _submit(self) -> None:
        try:
            arguments = self.query_one(Form).values()
        except ValueError as error:
            return self.query_one("#result", Static).update(plain(error, "red"))
        if not self._calling:
            self._calling = True
            self._call(arguments)

    @work
    async def _call(self, arguments: Json) -> None:
        bar, message = self.query_one(ProgressBar), self.query_one("#progress-message", Static)
        shown = self.query_one("#result", Static)

        def progress(params: Json) -> None:
            done, total = params.get("progress"), params.get("total")
            if isinstance(done, int | float) and isinstance(total, int | float):
                bar.update(total=total, progress=done)
            message.update(plain(one_line(str(params.get("message") or done), 40)))

        bar.update(total=None)
        shown.update("")
        try:
            result = await self._mcp.call(self._tool["name"], arguments, progress)
            shown.update(plain(_readable(result.text), "red" if result.is_error else ""))
        finally:
            self._calling = False
            bar.update(total=1, progress=1)

    def action_back(self) -> None:
        if self._calling:
            self.workers.cancel_node(self)
            self.query_one("#result", Static).update("Cancelled.")
        else:
            self.dismiss()


def _readable(text: str) -> str:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.format(text)
    return text
