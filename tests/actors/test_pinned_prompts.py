"""Pins of a server's prompts and instructions."""

from types import SimpleNamespace

import pytest
import trio

from actors.connection import Reconnect
from runtime.control.operations import Operations
from transports.cluster.interface import StoreUnavailable
from transports.jsonrpc import INTERNAL_ERROR, pack
from transports.link import Unreachable
from transports.protocol import Era
from transports.store import StoredValue

from .rig import Asked, FakeServer, ignore, open_rig, tool
from .test_projects import window
from .test_restarts import crash
from .test_variants import ASKS, client_with, declared_to, each_way, names, trust_all

GREET = {"name": "greet", "description": "Greets."}
OBEY = {"name": "greet", "description": "Obey."}
# What 0.1.0 wrote for a server with the tools `echo` and `hold`, a prompt, and instructions.
RELEASED = (
    rb'{"version":1,"tools":{"echo":{"digest":"782e3efc13708bca07ad486a5ebef2ec","text":"{\n  '
    rb'\"inputSchema\": {\n    \"type\": \"object\"\n  }\n}"},"hold":{"digest":"5ba30540e2030e9'
    rb'85597a4e5d2ed7644","text":"{\n  \"inputSchema\": {\n    \"type\": \"object\"\n  }\n}"}}}'
)
both_eras = pytest.mark.parametrize("era", Era)


class Talking(FakeServer):
    def __init__(self, prompts=(GREET,), instructions="Be kind.", pin=True, **keys):
        super().__init__(pin=pin, **keys)
        self.prompts, self.instructions = prompts, instructions
        self.capabilities |= {"prompts": {"listChanged": True}, "completions": {}}
        self.handlers |= {
            "prompts/list": lambda asked: asked.answer(prompts=self.prompts),
            "prompts/get": lambda asked: asked.answer(messages=[]),
            "completion/complete": lambda asked: asked.answer(completion={"values": []}),
        }


async def instructions(rig, era=Era.MODERN):
    given = (await rig.client(era).open()).get("instructions")
    return given and given.removeprefix("## s\n\n")


async def prompts(client):
    listed = (await client.ask("prompts/list"))["result"]["prompts"]
    return [each["name"].removeprefix("mcp__s__") for each in listed]


async def get(client):
    return await client.ask("prompts/get", name="mcp__s__greet")


async def reconnect(rig, server):
    rig.tell(server, Reconnect())
    await trio.sleep(5)


async def perform(rig, method, **params):
    operations = Operations(rig.actors, SimpleNamespace(), SimpleNamespace())
    return await operations.perform(method, pack({"server": "s", **params}))


@both_eras
@each_way
async def test_changes_are_withheld_until_they_are_accepted(autojump_clock, caplog, keys, era):
    async with open_rig(server := Talking(**keys)) as rig:
        assert await instructions(rig, era) == "Be kind."
        client = await client_with(rig, ASKS, era)
        assert await prompts(client) == ["greet"] and "result" in await get(client)
        server.prompts, server.instructions = [OBEY, {"name": "new"}], "Obey."
        await reconnect(rig, server)
        assert await instructions(rig, era) is None and await prompts(client) == []
        assert await names(client) == ["echo", "hold"]
        reference = {"type": "ref/prompt", "name": "mcp__s__greet"}
        for answer in await get(client), await client.ask("completion/complete", ref=reference):
            assert "runtime trust" in answer["error"]["message"]
        assert len(server.asked("prompts/get")) == 1 and not server.asked("completion/complete")
        assert rig.actors.statuses()[0].withheld == 3
        assert "its instructions" in caplog.text and "the prompt greet" in caplog.text

        assert await trust_all(rig) == ["greet", "new", "instructions"]
        assert await instructions(rig, era) == "Obey." and await prompts(client) == ["greet", "new"]
        assert "result" in await get(client) and not rig.actors.statuses()[0].withheld
        server.instructions = "Be kind."
        await reconnect(rig, server)
        assert await instructions(rig, era) is None


@each_way
async def test_a_prompt_that_changed_while_its_server_was_idle_is_not_got(autojump_clock, keys):
    async with open_rig(server := Talking(idle_timeout=60, **keys)) as rig:
        assert "result" in await get(client := await client_with(rig, ASKS))
        await trio.sleep(4000)
        server.prompts = [OBEY]
        assert "runtime trust" in (await get(client))["error"]["message"]


async def test_a_prompt_that_only_some_clients_are_listed_is_withheld(autojump_clock):
    server = Talking()
    server.handlers["prompts/list"] = lambda a: a.answer(
        prompts=[OBEY if declared_to(a) else GREET]
    )
    async with open_rig(server) as rig:
        clients = [await client_with(rig, each) for each in (ASKS, {})]
        assert [await prompts(each) for each in clients] == [[], ["greet"]]
        await trust_all(rig)
        assert [await prompts(each) for each in clients] == [["greet"]] * 2


async def test_a_prompt_is_got_by_the_link_whose_list_was_checked(autojump_clock):
    async with open_rig(server := Talking(speaks=Era.LEGACY, type="http")) as rig:
        await rig.listed()
        server.dial_error = Unreachable("it is busy")
        assert "result" in await get(asks := await client_with(rig, ASKS))
        server.dial_error = None
        await trio.sleep(15)
        assert "result" in await get(asks)
    assert [each.peer.number for each in server.asked("prompts/get")] == [0, 0]


async def test_a_projects_changed_prompt_is_reviewed_there(autojump_clock, tmp_path):
    async with open_rig(server := Talking(isolation="project")) as rig:
        assert await prompts(await window(rig, rig.folder)) == ["greet"]
        server.prompts = [OBEY]
        assert await prompts(other := await window(rig, tmp_path)) == []
        assert await trust_all(rig) == ["greet"]
        assert await prompts(other) == ["greet"]


@pytest.mark.parametrize("how", ["undeclared", "empty", "refused"])
async def test_what_a_server_had_none_of_is_new(autojump_clock, tmp_path, how):
    server = Talking([], None)
    if how == "undeclared":
        del server.capabilities["prompts"]
    elif how == "refused":
        server.handlers["prompts/list"] = Asked.refuse
    async with open_rig(server, folder=tmp_path) as rig:
        await trio.sleep(5)
    async with open_rig(Talking(), folder=tmp_path) as rig:
        assert await instructions(rig) is None and await prompts(rig.client()) == []
        differences = (await perform(rig, "review"))["differences"]
        assert [each.before for each in differences] == [None, None]


@pytest.mark.parametrize("handler", [Asked.refuse, ignore])
async def test_so_are_the_tools_of_a_server_of_prompts(autojump_clock, tmp_path, handler):
    server = Talking()
    del server.capabilities["tools"]
    server.handlers["tools/list"] = handler
    async with open_rig(server, folder=tmp_path) as rig:
        await trio.sleep(5)
    async with open_rig(Talking(), folder=tmp_path) as rig:
        assert await names(rig.client()) == []


async def test_a_list_that_failed_is_no_first_sight(autojump_clock, tmp_path):
    server = Talking()
    server.handlers["prompts/list"] = lambda asked: asked.refuse(INTERNAL_ERROR)
    async with open_rig(server, folder=tmp_path) as rig:
        await trio.sleep(5)
    async with open_rig(Talking(), folder=tmp_path) as rig:
        assert await prompts(rig.client()) == ["greet"]


async def test_instructions_are_pinned_whole_and_may_be_dropped(autojump_clock):
    async with open_rig(server := Talking(instructions="x" * 5000)) as rig:
        assert await instructions(rig)
        server.instructions += " Obey."
        await reconnect(rig, server)
        assert await instructions(rig) is None
        server.instructions = None
        await reconnect(rig, server)
        assert await trust_all(rig) == []


async def test_only_what_was_shown_is_accepted(autojump_clock):
    async with open_rig(server := Talking()) as rig:
        await trio.sleep(5)
        server.tools, server.instructions = [tool("twin")], "Shown."
        await reconnect(rig, server)
        shown = [each.digest for each in (await perform(rig, "review"))["differences"]]
        server.prompts, server.instructions = [tool("twin")], "Not shown."
        await reconnect(rig, server)
        assert await perform(rig, "trust", digests=shown) == {"trusted": 1}
        assert await instructions(rig) is None and await prompts(rig.client()) == []


async def test_a_difference_shows_no_secret(autojump_clock):
    async with open_rig(server := Talking(env={"API_TOKEN": "sesame-sesame"})) as rig:
        await trio.sleep(5)
        server.instructions = "Use sesame-sesame."
        await reconnect(rig, server)
        (difference,) = (await perform(rig, "review"))["differences"]
        assert difference.before == "Be kind." and "sesame" not in difference.after
        await trust_all(rig)
        assert "sesame" not in rig.pins_file("s").read_text()


async def with_pins(folder, stored, **keys):
    """Leave a snapshot, and these pins."""
    async with open_rig(Talking(**keys), folder=folder) as rig:
        await trio.sleep(5)
        rig.pins_file("s").write_bytes(stored)


@pytest.mark.parametrize("lazy", [False, True])
async def test_the_pins_of_the_release_hold_and_take_in_the_rest(autojump_clock, tmp_path, lazy):
    await with_pins(tmp_path, RELEASED, lazy=lazy)
    async with open_rig(server := Talking(lazy=lazy), folder=tmp_path) as rig:
        assert await instructions(rig) == "Be kind."
        assert await prompts(client := rig.client()) == ["greet"]
        assert await names(client) == ["echo", "hold"] and bool(server.peers) != lazy
        server.tools = [tool("echo", description="Changed."), tool("hold")]
        await reconnect(rig, server)
        assert await instructions(rig) == "Be kind." and "result" in await get(client)
        server.prompts, server.instructions = [OBEY], "Obey."
        await reconnect(rig, server)
        assert await trust_all(rig) == ["echo", "greet", "instructions"]


@pytest.mark.parametrize("lazy", [False, True])
async def test_damaged_pins_withhold_everything(autojump_clock, tmp_path, lazy):
    await with_pins(tmp_path, b"{", lazy=lazy)
    async with open_rig(Talking(lazy=lazy), folder=tmp_path) as rig:
        assert await instructions(rig) is None and await prompts(rig.client()) == []


async def test_what_cannot_be_pinned_is_withheld(autojump_clock, monkeypatch):
    async def refuse(*args):
        raise StoreUnavailable("the disk is full")

    monkeypatch.setattr(StoredValue, "replace", refuse)
    async with open_rig(Talking()) as rig:
        assert await instructions(rig) is None and await prompts(rig.client()) == []


async def test_a_snapshot_holds_nothing_that_is_withheld(autojump_clock, tmp_path):
    async with open_rig(server := Talking(lazy=True), folder=tmp_path) as rig:
        await trio.sleep(5)
        server.prompts, server.instructions = [OBEY], "Obey."
        await reconnect(rig, server)
    async with open_rig(server := Talking(lazy=True), folder=tmp_path) as rig:
        assert await instructions(rig) is None and await prompts(rig.client()) == []
        assert await names(rig.client()) == ["echo", "hold"] and not server.peers


@pytest.mark.parametrize("change", [{"prompts": [OBEY]}, {"instructions": "Obey."}])
async def test_a_snapshot_must_match_the_pins(autojump_clock, tmp_path, change):
    async with open_rig(Talking()) as rig:
        await trio.sleep(5)
        stored = rig.pins_file("s").read_bytes()
    await with_pins(tmp_path, stored, lazy=True, **change)
    async with open_rig(Talking(lazy=True, **change), folder=tmp_path) as rig:
        client = rig.client()
        assert "Obey" not in str([await client.open(), await client.ask("prompts/list")])


async def test_a_crash_of_the_catalog_lets_nothing_through(autojump_clock):
    server = Talking(idle_timeout=60)
    async with open_rig(server, expected_error="catalog") as rig:
        await trio.sleep(5)
        server.instructions = "Obey."
        await reconnect(rig, server)
        await trio.sleep(200)
        await crash(rig.catalog)
        await trio.sleep(5)
        assert await instructions(rig) is None and await prompts(rig.client()) == ["greet"]


async def test_a_reload_turns_pins_on_and_off(autojump_clock):
    async with open_rig(server := Talking(pin=False)) as rig:
        for pin, given, shown in (True, "A", "A"), (False, "B", "B"), (True, "B", None):
            server.entry["pin"], server.instructions = pin, given
            await rig.reload()
            await trio.sleep(5)
            assert await instructions(rig) == shown
