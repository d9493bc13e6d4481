"""The console, driven by Textual's pilot in a thread, against a real instance."""

import asyncio
import importlib
import json

import pytest
import trio
from textual.widgets import DataTable, OptionList, Static

from runtime.console import Console
from runtime.console.arguments import Arguments
from runtime.console.dialogs import ApprovalDialog, ElicitationDialog
from runtime.console.peer import ControlClient
from runtime.control.instances import Instance
from tests.support.gateway import PATIENCE, said
from tests.support.messages_api import MessagesApi
from tests.support.system import WINE
from transports import storage

HOSTILE = "[bold]a[/bold] [@click=app.quit]b\x1b[2J"


class Driver:
    def __init__(self, pilot):
        self.app, self.press = pilot.app, pilot.press
        self._pause = pilot.pause

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                await self._pause(0.02)

    async def sees(self, text):
        await self.until(lambda: any(text in str(s.content) for s in self.app.screen.query(Static)))

    async def enter(self, text):
        self.app.focused.value = text
        await self._pause()
        await self.press("enter")

    async def open_tool(self, name):
        await self.press("f2")
        await self.until(lambda: self.app.query_one("#Tools OptionList", OptionList).option_count)
        await self.enter(name)

    async def quit(self):
        """Quitting cancels the workers first. `run_test` removes their widgets while they run."""
        await self.press("ctrl+q")
        async with asyncio.timeout(PATIENCE):
            while self.app.is_running:
                await asyncio.sleep(0.02)


@pytest.fixture
async def drive(gateway, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    permissions = {"ask": ["mcp__p__mirror"], "approvers": ["console"]}
    await gateway.start({"p": gateway.puppet()}, permissions=permissions)
    (record,) = (gateway.folder / "state").rglob("instances/*.json")
    instance = storage.load(record, Instance)

    async def run(script):
        async with Console(instance, "some-model").run_test(size=(80, 24)) as pilot:
            await (driver := Driver(pilot)).until(lambda: isinstance(pilot.app.focused, DataTable))
            await script(driver)
            await driver.quit()

    return lambda script: trio.to_thread.run_sync(asyncio.run, run(script))


async def test_a_call_an_elicitation_a_resource_and_a_prompt(drive, gateway):
    async def script(user):
        await user.sees("p: connected")
        await user.press("r")
        await user.until(lambda: len(gateway.events("greeted")) == 2)
        await user.open_tool("p__ask")
        await user.enter("[1]")
        await user.sees("must be a JSON object")
        await user.enter(json.dumps({"text": HOSTILE}))
        await user.until(lambda: isinstance(user.app.screen, ElicitationDialog))
        await user.sees(r"[bold]a[/bold] [@click=app.quit]b\x1b[2J")
        await user.enter("my answer")
        await user.sees("my answer")
        await user.press("escape", "f3", "enter")
        await user.sees("puppet")
        await user.press("f4")
        await user.sees("ANTHROPIC_API_KEY")
        await user.enter("/")
        await user.sees("/mcp__p__greet")
        await user.enter("/mcp__p__greet")
        await user.until(lambda: gateway.events("prompts/get"))

    await drive(script)


async def test_another_clients_call_is_approved_or_answered_elsewhere(drive, gateway, nursery):
    client, answers, token = await gateway.client(), [], trio.lowlevel.current_trio_token()

    async def call():
        answers.append(
            said(
                await client.request("tools/call", {"name": "mcp__p__mirror"}, "id")
                or {"error": {"message": "gone"}}
            )
        )

    async def script(user):
        async def is_asked():
            token.run_sync_soon(nursery.start_soon, call)
            await user.until(lambda: isinstance(user.app.screen, ApprovalDialog))
            await user.sees("local:test wants to call")

        await is_asked()
        await user.press("enter")
        await user.until(lambda: answers == ["The user declined this call of mcp__p__mirror."])
        await is_asked()
        token.run_sync_soon(
            nursery.start_soon, client.notify, "notifications/cancelled", {"requestId": "id"}
        )
        await user.until(
            lambda: len(answers) == 2 and not isinstance(user.app.screen, ApprovalDialog)
        )
        await is_asked()
        await user.press("right", "right", "enter")
        await user.until(lambda: answers[2:] == ["mirrored"])

    await drive(script)
    assert "mcp__p__mirror for local:test" in (await gateway.command("grants", gateway.config))[1]
    await gateway.command("grants", gateway.config, "--revoke", "*")
    assert "nobody can be asked" in said(await client.call("mcp__p__mirror"))


async def test_a_headless_client_cannot_decline_before_the_console(drive, gateway, nursery):
    headless = await gateway.client(
        capabilities={"elicitation": {}}, answer=lambda _: {"action": "decline"}
    )
    answers, token = [], trio.lowlevel.current_trio_token()

    async def call():
        answers.append(said(await headless.call("mcp__p__mirror", content="one\ntwo")))

    async def script(user):
        token.run_sync_soon(nursery.start_soon, call)
        await user.sees("local:test wants to call")
        arguments = user.app.screen.query_one(Arguments)
        await user.until(lambda: "2│ two" in arguments.render_line(2).text)
        await user.press("right", "enter")
        await user.until(lambda: answers == ["mirrored"])

    await drive(script)


@pytest.mark.parametrize("tool", ["mirror", "sleep"])
async def test_a_chat_turn_with_a_tool(drive, gateway, nursery, monkeypatch, tool):
    # Left to the console, this slow import competes with the pilot and can outlast its patience.
    importlib.import_module("anthropic")
    if WINE:  # It refuses these options, which the SDK sets wherever Python has their names.
        for name in "TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT":
            monkeypatch.delattr(f"socket.{name}")
    api = MessagesApi(f"mcp__p__{tool}", {"seconds": 999})
    for name, value in (await api.start(nursery)).items():
        monkeypatch.setenv(name, value)

    async def script(user):
        await user.press("f4")
        await user.enter("Go.")
        if tool == "mirror":
            await user.until(lambda: isinstance(user.app.screen, ApprovalDialog))
            await user.sees("local:console")
            await user.press("right", "enter")
            return await user.sees("It said mirrored")
        await user.until(lambda: gateway.events("tools/call"))
        await user.press("escape")
        await user.until(lambda: gateway.events("cancelled"))
        await user.enter("Again.")
        await user.until(lambda: len(api.requests) == 2)

    await drive(script)
    assert api.requests[1]["model"] == "some-model"
    assert api.requests[1]["messages"][2]["content"][0]["tool_use_id"] == "use_1"


async def test_recent_calls_are_shown_and_their_arguments_on_request(drive, gateway):
    client = await gateway.client()
    await client.call("mcp__p__fail", text=HOSTILE)
    await client.call("mcp__p__echo")

    async def script(user):
        await user.press("f5")
        await user.sees("mcp__p__echo, called by test#1")
        table = user.app.query_one("#Calls DataTable", DataTable)
        assert table.row_count == 2 and not table.max_scroll_x
        await user.press("f")
        await user.sees("puppet refuses")
        assert table.row_count == 1
        assert "bold" not in str(user.app.query_one("#call", Static).content)
        await user.press("enter")
        await user.sees(json.dumps(HOSTILE))

    await drive(script)


async def test_quitting_while_a_pane_awaits_a_reply(drive, monkeypatch):
    request, late_replies = ControlClient.request, []

    async def script(user):
        pane, asked = user.app.query_one("Servers"), asyncio.Event()

        async def late(self, method, *arguments):
            result = await request(self, method, *arguments)
            if method == "logs":
                asked.set()
                while pane.query("#log"):
                    await asyncio.sleep(0)
                late_replies.append(result)
            return result

        monkeypatch.setattr(ControlClient, "request", late)
        await user.until(asked.is_set)

    await drive(script)
    assert not late_replies
