"""The pane that shows each server's current state, and the log of the selected one."""

from contextlib import suppress

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.widgets import DataTable, Static

from actors.display import one_line
from runtime.app.status import COLOURS, ServerStatus
from runtime.errors import RequestError

from .peer import ControlClient
from .text import paragraph, plain

_REFRESH = 1.0
_LOG_LINES = 200
_NAME_WIDTH = 20  # It leaves room for the other columns in 80.
_NOT_RESPONSIVE = "not responsive", "red"


class Servers(Vertical):
    BINDINGS = (("r", "reconnect", "Reconnect"),)  # type: ignore[assignment]

    def __init__(self, control: ControlClient) -> None:
        super().__init__()
        self._control = control
        self._servers: list[ServerStatus] = []
        self._table = DataTable[Text](cursor_type="row", cursor_foreground_priority="renderable")

    def compose(self) -> ComposeResult:
        yield self._table
        with VerticalScroll(classes="detail") as log:
            log.border_title = "Log"
            yield paragraph(id="log")

    def on_mount(self) -> None:
        self._table.add_columns("Server", "State", "Era", "Tools", "Calls", "Latency", "Restarts")
        self.set_interval(_REFRESH, self.update)
        self.update()

    def on_data_table_row_highlighted(self) -> None:
        self.update()

    @property
    def _selected(self) -> str | None:
        row = self._table.cursor_row
        return self._servers[row].name if 0 <= row < len(self._servers) else None

    @work(exclusive=True)
    async def update(self) -> None:
        with suppress(RequestError):
            report = await self._control.request("status")
            if (servers := [ServerStatus(**each) for each in report["servers"]]) != self._servers:
                self._show(servers)
            if name := self._selected:
                log = await self._control.request("logs", {"server": name})
                lines = [
                    *log["history"],
                    *log["stderr"].splitlines(),
                    *log.get("refused_hosts", ()),
                ]
                self._show_log("\n".join(lines[-_LOG_LINES:]))

    def _show_log(self, text: str) -> None:
        """Follows the end of the log, unless the user has scrolled up."""
        if (view := self.query_one(VerticalScroll)).is_vertical_scroll_end:
            view.scroll_end(animate=False)
        self.query_one("#log", Static).update(plain(text))

    def _show(self, servers: list[ServerStatus]) -> None:
        self._servers, row = servers, self._table.cursor_row
        self._table.clear()
        for each in servers:
            facts = each.era or "-", each.tools, each.calls, each.latency, each.restarts
            state = (each.state, COLOURS[each.state]) if each.responsive else _NOT_RESPONSIVE
            name = plain(one_line(each.name, _NAME_WIDTH))
            self._table.add_row(name, plain(*state), *map(plain, facts))
        self._table.move_cursor(row=row)

    @work(group="reconnect")
    async def action_reconnect(self) -> None:
        try:
            if name := self._selected:
                await self._control.request("reconnect", {"server": name})
        except RequestError as error:
            self.notify(plain(error).plain, severity="error", markup=False)
