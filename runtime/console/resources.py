"""The pane that lists and reads resources."""

from contextlib import suppress

from textual import on, work
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Input, OptionList, Static

from runtime.errors import RequestError
from runtime.library.results import Result

from .peer import ControlClient
from .text import paragraph, plain


class Resources(Vertical):
    def __init__(self, mcp: ControlClient) -> None:
        super().__init__()
        self._mcp = mcp
        self._uris: list[str] = []

    def compose(self) -> ComposeResult:
        yield OptionList(markup=False)
        yield Input(placeholder="Or type a URI", compact=True)
        with VerticalScroll(classes="detail"):
            yield paragraph(id="contents")

    def on_mount(self) -> None:
        self.update()

    @work(exclusive=True)
    async def update(self) -> None:
        with suppress(RequestError):
            found = (await self._mcp.request("resources/list"))["resources"]
            found += (await self._mcp.request("resources/templates/list"))["resourceTemplates"]
            self._uris = [each.get("uri") or each["uriTemplate"] for each in found]
            options = self.query_one(OptionList).clear_options()
            options.add_options(
                plain(f"{e['name']}  {uri}") for e, uri in zip(found, self._uris, strict=True)
            )
            options.highlighted = 0 if found else None

    @on(OptionList.OptionSelected)
    def _chosen(self, event: OptionList.OptionSelected) -> None:
        if "{" in (uri := self._uris[event.option_index]):  # A template, to be filled in.
            self.query_one(Input).focus().value = plain(uri).plain
        else:
            self._read(uri)

    @on(Input.Submitted)
    def _typed(self, event: Input.Submitted) -> None:
        self._read(event.value.strip())

    @work(exclusive=True, group="read")
    async def _read(self, uri: str) -> None:
        try:
            contents = (await self._mcp.request("resources/read", {"uri": uri})).get("contents")
            parts = contents if isinstance(contents, list) else []
            text = plain(Result([{"type": "binary", "resource": each} for each in parts]).text)
        except RequestError as error:
            text = plain(error, "red")
        self.query_one("#contents", Static).update(text)
