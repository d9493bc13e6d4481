"""The in-process server that offers the built-in tools."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Final

from actors.kernel import background
from runtime.library.functions import InProcessServer, tool
from transports.in_process import InProcessHandler, constant
from transports.link import Link, Unreachable
from transports.sandbox.settings import Sandbox
from transports.stdio import Launcher

from . import review, system, web
from .edit_tools import EditTools
from .environment import ToolEnvironment
from .read_tool import ReadTool
from .search_tools import SearchTools
from .shell_tools import ShellTools

logger = logging.getLogger(__name__)

_NO_BASH: Final = (
    "The tool Bash is not offered, since Git's bash was not found. "
    "Install Git for Windows, or put its git.exe on the PATH, and restart."
)


class BuiltinServer:
    def __init__(
        self, root: Path, job_folder: Path, env: Mapping[str, str], launcher: Launcher
    ) -> None:
        self._environment = environment = ToolEnvironment(root, job_folder, env, launcher)
        edit_tools = EditTools(environment)
        search_tools = SearchTools(environment)
        read_only_tool = partial(tool, read_only=True, open_world=False)
        destructive_tool = partial(tool, destructive=True, open_world=False)
        commands = []
        if bash := system.find_bash(env):
            shell_tools = ShellTools(environment, bash)
            commands = [
                destructive_tool(name="Bash", open_world=True)(shell_tools.bash),
                destructive_tool(name="TaskStop")(shell_tools.stop),
            ]
        else:
            logger.warning(_NO_BASH)
        self._server = InProcessServer(
            [
                read_only_tool(name="Read")(ReadTool(environment).read),
                read_only_tool(name="Glob")(search_tools.glob),
                read_only_tool(name="Grep")(search_tools.grep),
                destructive_tool(name="Write")(edit_tools.write),
                destructive_tool(name="Edit")(edit_tools.edit),
                destructive_tool(name="NotebookEdit")(edit_tools.edit_notebook),
                *commands,
                read_only_tool(name="WebFetch", open_world=True)(web.fetch),
            ]
        )

    def confine(self, sandbox: Sandbox) -> None:
        """Sets the sandbox of the commands that start from now on."""
        self._environment.sandbox = sandbox

    def validation_error(self, name: str, arguments: bytes) -> str | None:
        """Says why the arguments do not fit the tool's schema, or returns None if they do."""
        return self._server._tools[name]._validation_error(arguments)

    @asynccontextmanager
    async def dial(self) -> AsyncIterator[Link]:
        if not self._environment.root.is_dir():
            raise Unreachable(f"its root {self._environment.root} is not a folder")
        prompts: dict[str, InProcessHandler] = {
            "prompts/list": constant({"prompts": [review.DEFINITION]}),
            "prompts/get": partial(review.gather, self._environment),
        }
        async with (
            background() as self._environment.nursery,
            self._server._open(more=prompts) as link,
        ):
            yield link
