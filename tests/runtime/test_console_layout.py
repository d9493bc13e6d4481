"""What the console's dialogs and forms show at 80x24, read from the rendered screen."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import wraps

import attrs
import pytest
from textual.app import App

from runtime.app.status import ServerStatus
from runtime.console import Console
from runtime.console.arguments import lines_of
from runtime.console.dialogs import ApprovalDialog, ElicitationDialog
from runtime.console.servers import Servers
from runtime.console.tools import CallScreen

LONG_TEXT = "The title\n" + "More of it.\n" * 40 + "The last line"
LONG_FORM = {
    "type": "object",
    "properties": {f"field_{n}": {"type": "string", "description": "Text"} for n in range(20)},
}


class Frame(App):
    CSS = Console.CSS


def on_asyncio(test):
    return wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs)))


@asynccontextmanager
async def showing(screen, answers=None):
    """Yields a function that presses keys, and returns the text that is then on the screen."""
    async with Frame().run_test(size=(80, 24)) as pilot:

        async def after(*keys):
            await pilot.press(*keys)
            await pilot.wait_for_scheduled_animations()
            await pilot.pause()
            return "\n".join(row.text for row in pilot.app.screen._compositor.render_strips())

        if isinstance(screen, Servers):
            await pilot.app.mount(screen)
        else:
            await pilot.app.push_screen(screen, None if answers is None else answers.append)
        await pilot.pause()
        yield after


def approval(client="c", tool="Write", **arguments):
    encoded = {name: json.dumps(value) for name, value in arguments.items()}
    return ApprovalDialog({"client": client, "tool": tool, "arguments": encoded})


def laid_out(**arguments):
    return ["".join(line).rstrip() for line in lines_of(arguments)]


@pytest.mark.parametrize("is_call", [False, True], ids=["elicitation", "call"])
@on_asyncio
async def test_a_long_form_opens_at_its_title_and_first_field(is_call):
    screen = (
        CallScreen(None, {"name": "the_tool", "description": LONG_TEXT, "inputSchema": LONG_FORM})
        if is_call
        else ElicitationDialog({"message": LONG_TEXT, "requestedSchema": LONG_FORM})
    )
    always = ["the_tool", "Call"] if is_call else ["Decline", "Accept"]
    async with showing(screen) as after:
        seen = await after("z", "z")
        assert all(each in seen for each in ["The title", "field_0", "zz", *always])
        seen = await after(*["down"] * 5)
        assert all(each in seen for each in ["The title", "field_5", *always])
        assert "field_0" in await after(*["up"] * 5)
        assert "The last line" in await after("shift+tab", "end")


@on_asyncio
async def test_a_long_message_leaves_room_for_the_url():
    params = {"mode": "url", "message": LONG_TEXT, "url": "https://a.test/\u200b"}
    async with showing(ElicitationDialog(params), answers := []) as after:
        assert r"https://a.test/«\u200b»" in await after()
        await after("enter")
    assert answers == [{"action": "decline"}]


@on_asyncio
async def test_a_files_lines_are_shown_after_its_path_and_can_all_be_read():
    content = "".join(f"line {number}\n" for number in range(1, 100)) + "x" * 200 + "\nthe end"
    async with showing(approval(content=content, file_path="a.txt"), answers := []) as after:
        seen = await after()
        assert seen.index('file_path: "a.txt"') < seen.index("1│ line 1 ") < seen.index("2│ line 2")
        assert "more below" in seen and "the end" not in seen
        assert "line 20" in await after("pagedown")
        seen = await after("end")
        assert seen.count("x") == 200 and "the end" in seen and "more below" not in seen
        await after("enter")
    assert answers == [{"answer": "deny"}]


@on_asyncio
async def test_no_name_pushes_the_arguments_or_buttons_off_the_screen():
    async with showing(approval("\n" * 100, "mcp__" + "t" * 5000, a="[b]x\x1b[2J")) as after:
        seen = await after()
    assert all(each in seen for each in ["mcp__t", r'a: "[b]x«\x1b»[2J"', "Deny", "Always allow"])


@pytest.mark.parametrize("unseen", "\r\x00\x9b\xa0\u200b\u202e\u2028\u3164\ufe0f\ud800\U000e0041")
def test_a_character_that_would_not_show_is_named(unseen):
    mark = f"«{ascii(unseen)[1:-1]}»"
    value = json.dumps({f"k{unseen}": f"é{unseen}\n"})
    assert laid_out(a=json.dumps(unseen)) == [f'a: "{mark}"']
    assert f"  1│ é{mark}" in laid_out(a=value) and unseen not in "".join(laid_out(a=value))


def test_a_text_cannot_pass_for_another_argument():
    assert laid_out(a=json.dumps('x\npath: "y"')) == ["a:", "  1│ x", '  2│ path: "y"']
    assert laid_out(a=r'"x\u0022, path: \u0022y"') == ["a:", '  1│ x", path: "y']
    assert laid_out(**{"a: 1\nb": "2"}) == [r'"a: 1\nb": 2']


def test_nested_json_is_shown_as_the_server_gets_it():
    value = '[{"n": 1e999, "n" : 10000000000000000000001, "text": "a\\nb", "none": [ ]}, null]'
    assert laid_out(edits=value) == [
        "edits: [",
        "  {",
        '    "n": 1e999,',
        '    "n": 10000000000000000000001,',
        '    "text":',
        "  1│ a",
        "  2│ b",
        '    "none": [ ]',
        "  },",
        "  null",
        "]",
    ]
    assert max(map(len, laid_out(deep="[" * 5000 + "]" * 5000))) < 40


@on_asyncio
async def test_the_servers_fit_the_width_and_the_log_shows_its_end():
    class Control:
        async def request(self, method, params=None):
            if method == "logs":
                return {"history": [], "stderr": LONG_TEXT}
            return {"servers": [attrs.asdict(ServerStatus(name="n" * 60, state="connected"))]}

    async with showing(Servers(Control())) as after:
        seen = await after()
    assert "Restarts" in seen and "The last line" in seen


@on_asyncio
async def test_a_refused_host_shows_after_a_long_stderr():
    class Control:
        async def request(self, method, params=None):
            if method == "logs":
                return {"history": [], "refused_hosts": ['hosts = ["a.test"]'], "stderr": LONG_TEXT}
            return {"servers": [attrs.asdict(ServerStatus(name="s", state="failed"))]}

    async with showing(Servers(Control())) as after:
        assert 'hosts = ["a.test"]' in await after()
