"""The chat pane, where prompts are slash commands."""

import asyncio
import importlib
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from textual import on, work
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.suggester import SuggestFromList
from textual.widgets import Input, Static

from runtime.errors import RequestError
from runtime.library.results import Result
from transports import shell_words

from .peer import ControlClient, Json
from .text import paragraph, plain

if TYPE_CHECKING:
    from .conversation import Conversation

_NO_KEY = "Chat needs the variable ANTHROPIC_API_KEY. Set it, and start the console again."


class Chat(Vertical):
    BINDINGS = (("escape", "cancel", "Cancel"),)  # type: ignore[assignment]

    def __init__(self, mcp: ControlClient, model: str) -> None:
        super().__init__()
        self._mcp = mcp
        self._model = model
        self._prompts: dict[str, Json] = {}
        self._conversation: Conversation | None = None
        self._reply: tuple[Static, str] | None = None  # The one that is being streamed.
        self._busy = False

    def compose(self) -> ComposeResult:
        yield VerticalScroll(id="history")
        yield Input(placeholder="A message, or / for prompts")

    def on_mount(self) -> None:
        self.query_one("#history").anchor()
        if not os.environ.get("ANTHROPIC_API_KEY"):
            self._add(_NO_KEY, "yellow")
        self.update()

    @work(exclusive=True)
    async def update(self) -> None:
        with suppress(RequestError):
            prompts = (await self._mcp.request("prompts/list"))["prompts"]
            self._prompts = {f"/{each['name']}": each for each in prompts}
            self.query_one(Input).suggester = SuggestFromList(self._prompts)

    @on(Input.Submitted)
    def _submitted(self, event: Input.Submitted) -> None:
        if (text := event.value.strip()) and not self._busy:
            self._busy = True
            event.input.clear()
            self._add(f"> {text}", "bold")
            self._respond(text)

    def action_cancel(self) -> None:
        if self._busy:
            self.workers.cancel_group(self, "turn")
            self._add("Cancelled.", "yellow")

    @work(group="turn")
    async def _respond(self, text: str) -> None:
        try:
            if text.startswith("/"):
                self._add(text := await self._expand(text), "dim")
            if not os.environ.get("ANTHROPIC_API_KEY"):
                raise ValueError(_NO_KEY)
            # The SDK takes a second to import.
            module = await asyncio.to_thread(importlib.import_module, ".conversation", __package__)
            self._conversation = self._conversation or module.Conversation(self._mcp, self._model)
            await self._conversation.turn(
                text, self._extend_reply, lambda note: self._add(note, "dim")
            )
        except Exception as error:  # A stream can break with any error of the SDK's HTTP client.
            self._add(str(error) or type(error).__name__, "red")
        finally:
            self._busy = False

    async def _expand(self, line: str) -> str:
        """Returns the text of the prompt that `/name value` or `/name argument=value` asks for.

        Raises ValueError or RequestError.
        """
        command, *words = shell_words.split(line)
        if not (prompt := self._prompts.get(command)):
            usages = map(_usage, self._prompts.values())
            raise ValueError(
                "\n".join(["The prompts:", *usages]) if self._prompts else "No server has prompts."
            )
        names, arguments = [each["name"] for each in prompt.get("arguments", [])], {}
        for word in words:
            name, equals, value = word.partition("=")
            if not (equals and name in names):
                name, value = next((each for each in names if each not in arguments), ""), word
            if not name:
                raise ValueError(f"Too many words; quote a value that has spaces. {_usage(prompt)}")
            arguments[name] = value
        result = await self._mcp.request(
            "prompts/get", {"name": prompt["name"], "arguments": arguments}
        )
        return Result([message["content"] for message in result["messages"]]).text

    def _add(self, text: str, style: str = "") -> None:
        self._reply = None
        self.query_one("#history").mount(paragraph(text, style))

    def _extend_reply(self, piece: str) -> None:
        if self._reply is None:
            self._reply = paragraph(), ""
            self.query_one("#history").mount(self._reply[0])
        self._reply = self._reply[0], self._reply[1] + piece
        self._reply[0].update(plain(self._reply[1]))


def _usage(prompt: Json) -> str:
    arguments = (
        a["name"] if a.get("required") else f"[{a['name']}]" for a in prompt.get("arguments", [])
    )
    return " ".join([f"/{prompt['name']}", *arguments])
