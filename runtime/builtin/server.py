"""The built-in tools, put together."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from actors.kernel import background
from runtime.library.functions import InProcessServer, tool
from transports.in_process import Handler, constant
from transports.link import Link, Unreachable
from transports.stdio import Warden

from . import review, web
from .edit_tools import Editing
from .environment import Bench
from .read_tool import Reading
from .search_tools import Searching
from .shell_tools import Commands


class BuiltinServer:
    def __init__(self, root: Path, spool: Path, env: Mapping[str, str], warden: Warden) -> None:
        self._bench = bench = Bench(root, spool, env, warden)
        editing, searching, commands = Editing(bench), Searching(bench), Commands(bench)
        looks = partial(tool, read_only=True, open_world=False)
        changes = partial(tool, destructive=True, open_world=False)
        self._server = InProcessServer(
            [
                looks(name="Read")(Reading(bench).read),
                looks(name="Glob")(searching.glob),
                looks(name="Grep")(searching.grep),
                changes(name="Write")(editing.write),
                changes(name="Edit")(editing.edit),
                changes(name="NotebookEdit")(editing.edit_notebook),
                changes(name="Bash", open_world=True)(commands.bash),
                changes(name="TaskStop")(commands.stop),
                looks(name="WebFetch", open_world=True)(web.fetch),
            ]
        )

    def objection(self, name: str, arguments: bytes) -> str | None:
        return self._server._tools[name]._objection(arguments)

    @asynccontextmanager
    async def dial(self) -> AsyncIterator[Link]:
        if not self._bench.root.is_dir():
            raise Unreachable(f"its root {self._bench.root} is not a folder")
        prompts: dict[str, Handler] = {
            "prompts/list": constant({"prompts": [review.DEFINITION]}),
            "prompts/get": partial(review.gather, self._bench),
        }
        async with background() as self._bench.nursery, self._server._open(more=prompts) as link:
            yield link
