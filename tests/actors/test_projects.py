"""A server with project isolation runs once for each project, while a client is there."""

import json
import os

import pytest
import trio

from actors.connection import Disable, Enable, Failed, Idle, project_links
from actors.endpoint import Launch, projects
from actors.endpoint.actor import TICK
from tests.support.system import needs_symlinks, only_on_windows
from transports.jsonrpc import Notification, Request, Success, pack
from transports.protocol import CLIENT_CAPABILITIES, Era

from .http_rig import HttpClient
from .rig import FakeServer, open_rig, settle, tool

ECHO = "mcp__s__echo"
both_eras = pytest.mark.parametrize("era", Era)


@pytest.fixture
def folders(tmp_path):
    for name in "one", "two words":
        (tmp_path / name).mkdir()
    return tmp_path / "one", tmp_path / "two words"


def in_project(**keys):
    """Each call returns the folder of the process that took it."""

    def call(asked):
        if asked.params["name"] == "hold":
            return server.held.append(asked)
        asked.answer(content=[], cwd=str(asked.peer.entry.cwd), params=asked.params)

    server = FakeServer(isolation="project", **keys)
    server.handlers["tools/call"] = call
    return server


def running(server):
    return sorted(peer.entry.cwd for peer in server.peers if not peer.closed)


async def window(rig, folder, era=Era.LEGACY, *, takes_roots=True, **capabilities):
    return await rig.client(era, launch=Launch(folder, takes_roots)).declare(capabilities)


async def cwd_of(client):
    return (await client.ask("tools/call", name=ECHO))["result"]["cwd"]


def roots(*uris):
    return {"roots": [{"uri": uri} for uri in uris]}


async def give_roots(client, *uris):
    await settle()
    request = [each for each in client.heard if each.get("method") == "roots/list"][-1]
    client.link.send(Success(request["id"], pack(roots(*uris))))


@both_eras
@pytest.mark.parametrize("speaks", Era)
async def test_windows_of_one_project_share_its_process(autojump_clock, folders, era, speaks):
    one, two = folders
    async with open_rig(server := in_project(speaks=speaks, args=["${workspaceFolder}"])) as rig:
        await trio.sleep(60)
        assert not server.peers and rig.state(server) == Idle()
        windows = [await window(rig, folder, era) for folder in (one, one, two)]
        assert await windows[0].tool_names() == [ECHO, "mcp__s__hold"]
        assert [await cwd_of(each) for each in windows] == [str(one), str(one), str(two)]
        assert [peer.entry.args for peer in server.peers] == [(str(one),), (str(two),)]
        (status,) = rig.actors.statuses()
        assert (status.state, status.tools) == ("connected", 2)
        assert list(status.projects) == [str(one), str(two)]

        await trio.sleep(7200)  # A quiet window keeps its server, and the state that it holds.
        for left, remaining in zip(windows, ([one, two], [two], []), strict=True):
            left.link.close()
            await trio.sleep(0.1)
            assert running(server) == remaining
        assert len(server.peers) == 2 and rig.state(server) == Idle()


async def test_each_project_has_its_own_lists(autojump_clock, folders):
    def own_name(asked):
        return asked.peer.entry.cwd.name.split()[0]

    server, extra = in_project(speaks=Era.LEGACY), []
    server.capabilities |= {"resources": {}}
    server.handlers["tools/list"] = lambda a: a.answer(tools=[tool(own_name(a)), *extra])
    server.handlers["resources/list"] = lambda a: a.answer(
        resources=[{"uri": f"x:{own_name(a)}", "name": "x"}]
    )
    async with open_rig(server) as rig:
        first, second = [await window(rig, folder) for folder in folders]
        assert await first.tool_names() == ["mcp__s__one"]
        assert await second.tool_names() == ["mcp__s__two"]
        assert (await first.ask("resources/list"))["result"]["resources"][0]["uri"] == "x:one"
        await trio.sleep(5)
        first.heard.clear(), second.heard.clear()
        extra.append(tool("new"))
        server.peers[1].notify("tools/list_changed")
        await trio.sleep(1)
        assert second.notified("tools/list_changed") and not first.notified("tools/list_changed")
        assert await second.tool_names() == ["mcp__s__new", "mcp__s__two"]

        server.handlers["resources/list"] = lambda asked: None
        assert (await second.ask("resources/list"))["result"]["resources"] == []


async def test_the_server_is_given_its_project_as_its_root(autojump_clock, folders):
    legacy, modern = in_project(speaks=Era.LEGACY), in_project(name="m")

    def ask_for_roots(asked):
        if given := asked.params.get("inputResponses"):
            return asked.answer(content=[], given=given["r"])
        asked.answer(resultType="input_required", inputRequests={"r": {"method": "roots/list"}})

    modern.entry["roots"] = ["${workspaceFolder}/src"]
    modern.handlers["tools/call"] = ask_for_roots
    async with open_rig(legacy, modern) as rig:
        for folder in folders:
            client = await window(rig, folder)
            await cwd_of(client)
            assert "roots" in legacy.asked("initialize")[-1].params["capabilities"]
            legacy.peer.send(Request("r", "roots/list", {}))
            given = (await client.ask("tools/call", name="mcp__m__echo"))["result"]["given"]
            assert given == roots((folder / "src").as_uri())
            assert legacy.peer.answers["r"] == roots(folder.as_uri())


@needs_symlinks
async def test_the_first_root_that_is_a_folder_here_is_the_project(autojump_clock, folders):
    one, two = folders
    (link := one / "link").symlink_to(two)
    others = "https://a.invalid/", f"file://elsewhere{one}", "file:///no/such", "file://[", "file:."
    async with open_rig(server := in_project()) as rig:
        client = await window(rig, one, roots={})
        call = client.send("tools/call", name=ECHO)
        await give_roots(
            client,
            *others,
            "file:///%00",
            f"{one.as_uri()}{'/' * 20_000}",
            link.as_uri(),
            one.as_uri(),
        )
        assert (await client.response(call))["result"]["cwd"] == str(two)
        assert len(server.peers) == 1


@only_on_windows
async def test_spellings_of_a_folder_are_one_project_and_a_share_is_none(
    autojump_clock, folders, monkeypatch
):
    one, two = folders
    looked_at, is_folder = [], os.path.isdir
    monkeypatch.setattr(
        "os.path.isdir", lambda e: looked_at.append(e) if ".invalid" in str(e) else is_folder(e)
    )
    shares = "file://host.invalid/share", "file:////host.invalid/share"
    path = two.as_uri().removeprefix("file:///")
    spellings = path, path.lower().replace(":", "%3A"), f"{path.upper()}/"
    async with open_rig(server := in_project()) as rig:
        for uri in *(f"file:///{each}" for each in spellings), f"file://localhost/{path}":
            client = await window(rig, one, roots={})
            call = client.send("tools/call", name=ECHO)
            await give_roots(client, *shares, uri)
            assert (await client.response(call))["result"]["cwd"] == str(two)
        assert len(server.peers) == 1 and not looked_at


async def test_a_chosen_project_is_not_asked_about(autojump_clock, folders):
    async with open_rig(in_project()) as rig:
        client = await window(rig, folders[0], takes_roots=False, roots={})
        assert await cwd_of(client) == str(folders[0])
        assert not [each for each in client.heard if each.get("method") == "roots/list"]


async def test_no_client_is_asked_while_no_server_needs_a_project(autojump_clock, folders):
    async with open_rig(server := FakeServer()) as rig:
        client = await window(rig, folders[0], roots={})
        await client.tool_names()
        assert not [each for each in client.heard if each.get("method") == "roots/list"]
        server.entry["isolation"] = "project"
        await rig.reload()
        await trio.sleep(1)
        assert client.notified("tools/list_changed")
        listing = client.send("tools/list")
        await give_roots(client, folders[1].as_uri())
        await client.response(listing)
        assert running(server) == [folders[1]]


async def test_late_or_changed_roots_move_the_window(autojump_clock, folders):
    one, two = folders
    server = in_project(speaks=Era.LEGACY)
    server.capabilities |= {"resources": {"subscribe": True}}
    server.handlers["resources/subscribe"] = lambda asked: asked.answer()
    async with open_rig(server) as rig:
        client = await window(rig, one, roots={"listChanged": True})
        await client.tool_names()
        assert projects.ROOTS_WAIT <= trio.current_time() < projects.ROOTS_WAIT + 1
        await client.ask("resources/subscribe", uri="x:a")
        await trio.sleep(1)
        told = len(client.notified("tools/list_changed"))
        await give_roots(client, two.as_uri())
        await trio.sleep(2)
        assert running(server) == [two] and len(client.notified("tools/list_changed")) > told
        server.peer.notify("resources/updated", uri="x:a")
        await settle()
        assert client.notified("resources/updated") == [{"uri": "x:a"}]

        for _ in range(100):
            client.link.send(Notification("notifications/roots/list_changed", {}))
        call = client.send("tools/call", name=ECHO)
        await trio.sleep(0.1)
        await give_roots(client, two.as_uri())  # This answer may be from before the last change.
        await give_roots(client)
        assert (await client.response(call))["result"]["cwd"] == str(one)
        assert len([each for each in client.heard if each.get("method") == "roots/list"]) == 3


async def test_a_subscription_outlasts_a_reload_that_isolates_its_server(autojump_clock, folders):
    server = FakeServer(speaks=Era.LEGACY)
    server.capabilities |= {"resources": {"subscribe": True}}
    server.handlers["resources/subscribe"] = lambda asked: asked.answer()
    async with open_rig(server) as rig:
        client = await window(rig, folders[0])
        await client.ask("resources/subscribe", uri="x:a")
        server.entry["isolation"] = "project"
        await rig.reload()
        await trio.sleep(5)
        assert running(server) == [folders[0]]
        server.peer.notify("resources/updated", uri="x:a")
        await settle()
        assert client.notified("resources/updated") == [{"uri": "x:a"}]


async def test_a_modern_client_is_asked_within_its_first_call(autojump_clock, folders):
    async with open_rig(in_project()) as rig:
        client = await window(rig, folders[0], Era.MODERN, roots={})
        asked = (await client.ask("tools/call", name=ECHO))["result"]
        responses = dict.fromkeys(asked["inputRequests"], roots(folders[1].as_uri()))
        retry = {"inputResponses": responses, "requestState": asked["requestState"]}
        result = (await client.ask("tools/call", name=ECHO, **retry))["result"]
        assert result["cwd"] == str(folders[1]) and "inputResponses" not in result["params"]
        assert await cwd_of(client) == str(folders[1])


async def http_call(http, folder, **headers):
    """Each request has a connection of its own. Returns the call's result."""
    meta, params = {CLIENT_CAPABILITIES: {"roots": {}}}, {"name": ECHO}
    while True:
        answer = await http.post_modern("tools/call", params, meta, **headers)
        await answer.stream.aclose()
        if "inputRequests" not in (result := answer.json["result"]):
            return result
        responses = dict.fromkeys(result["inputRequests"], roots(folder.as_uri()))
        params = params | {"inputResponses": responses, "requestState": result["requestState"]}


async def test_a_stateless_clients_project_outlasts_its_connections(autojump_clock, folders):
    async with open_rig(server := in_project()) as rig:
        http = HttpClient(rig)
        for _ in range(2):
            assert (await http_call(http, folders[0]))["cwd"] == str(folders[0])
            await trio.sleep(projects.STATELESS_STAY - 1)
        assert len(server.peers) == 1 and running(server)
        await trio.sleep(2 * TICK)
        assert not running(server)


async def test_projects_that_clients_have_left_leave_room_for_a_window(
    autojump_clock, tmp_path, folders
):
    async with open_rig(server := in_project()) as rig:
        left = [tmp_path / f"{number:02}" for number in range(project_links.MAX_PROJECTS)]
        for folder in left:
            folder.mkdir()
            await http_call(HttpClient(rig), folder)
            await trio.sleep(1)
        assert await cwd_of(await window(rig, folders[0])) == str(folders[0])
        assert running(server) == [*left[-projects.MAX_STAYING :], folders[0]]


@pytest.mark.parametrize(
    ("sections", "headers"),
    [
        ({"clients": {"a": {"token": "t" * 20}}}, {"authorization": "Bearer " + "t" * 20}),
        ({"endpoint": {"allowed_hosts": ["a.invalid"]}}, {"host": "a.invalid"}),
        ({}, {"x_forwarded_for": "192.0.2.1"}),
    ],
)
async def test_a_remote_caller_never_chooses_a_folder(autojump_clock, folders, sections, headers):
    async with open_rig(in_project(), folder=folders[0], **sections) as rig:
        result = await http_call(HttpClient(rig), folders[1], **headers)
        assert result["cwd"] == str(folders[0])


async def test_a_legacy_session_is_asked_on_the_stream_of_its_request(autojump_clock, folders):
    async with open_rig(server := in_project()) as rig:
        http = HttpClient(rig)
        session = {"mcp_session_id": await http.join({"roots": {}})}
        answer = await http.post("tools/list", {}, **session)
        text = answer.body or (await answer.stream.receive_some()).decode()
        id = json.loads(text.split("data: ")[1].splitlines()[0])["id"]
        response = {"jsonrpc": "2.0", "id": id, "result": roots(folders[0].as_uri())}
        await http.send("POST", json.dumps(response), **session)
        await trio.sleep(1)
        assert running(server) == [folders[0]]
        await http.send("DELETE", **session)
        await trio.sleep(0.1)
        assert not running(server)


async def test_a_failure_stays_in_its_project(autojump_clock, folders, caplog):
    one, two = folders
    (one / ".env").write_text("API_KEY=k3y!\n")
    async with open_rig(server := in_project(env_file="${workspaceFolder}/.env")) as rig:
        first, second = [await window(rig, folder) for folder in folders]
        assert await cwd_of(first) == str(one)
        assert rig.pool["s"].spec.scrub("k3y!") == "[redacted]"
        error = (await second.ask("tools/call", name=ECHO))["error"]
        assert f"{two / '.env'} cannot be read" in error["message"]
        await trio.sleep(300)
        (status,) = rig.actors.statuses()
        assert (status.state, status.projects[str(two)]["state"]) == ("connected", "failed")
        assert sum(f"s in {two}" in each for each in caplog.messages) == 1
        first.link.close()
        await trio.sleep(0.1)
        assert isinstance(rig.state(server), Failed)
        (two / ".env").write_text("")
        assert await cwd_of(second) == str(two)


async def test_a_reopened_project_waits_for_its_old_process(autojump_clock, folders):
    async with open_rig(server := in_project()) as rig:
        server.stop_delay = 2
        await cwd_of(client := await window(rig, folders[0]))
        client.link.close()
        await trio.sleep(0.1)
        await cwd_of(await window(rig, folders[0]))
        assert server.dialled_at[1] >= 2


async def test_a_call_finishes_in_the_project_that_its_window_has_left(autojump_clock, folders):
    async with open_rig(server := in_project()) as rig:
        client = await window(rig, folders[0], roots={})
        call = client.send("tools/call", name="mcp__s__hold")
        await trio.sleep(10)
        await give_roots(client, folders[1].as_uri())
        await trio.sleep(10)
        server.held[0].answer(content=[])
        assert "result" in await client.response(call)
        await trio.sleep(2)
        assert folders[0] not in running(server)


async def test_a_lazy_server_starts_in_a_project_only_for_a_call(autojump_clock, folders):
    async with open_rig(server := in_project(lazy=True, idle_timeout=60)) as rig:
        first, second = [await window(rig, folder) for folder in folders]
        assert ECHO in await first.tool_names()  # Nothing else can say what it offers.
        await trio.sleep(10)
        assert ECHO in await second.tool_names() and not running(server)
        await cwd_of(first), await cwd_of(second)
        await trio.sleep(40)
        await cwd_of(second)
        await trio.sleep(40)
        assert running(server) == [folders[1]]


async def test_the_tools_of_an_earlier_run_are_listed_with_no_process(autojump_clock, folders):
    for expected in 1, 0:
        async with open_rig(server := in_project(lazy=True), folder=folders[0]) as rig:
            assert ECHO in await (await window(rig, folders[expected])).tool_names()
            await trio.sleep(10)
            assert len(server.peers) == expected


async def test_disable_and_enable_concern_every_project(autojump_clock, folders):
    async with open_rig(server := in_project(disabled=True)) as rig:
        first, second = [await window(rig, folder) for folder in folders]
        assert await first.tool_names() == []
        rig.tell(server, Enable())
        await trio.sleep(1)
        assert first.notified("tools/list_changed")
        await first.tool_names(), await second.tool_names()
        assert running(server) == list(folders)
        rig.tell(server, Disable())
        await trio.sleep(1)
        assert await second.tool_names() == [] and not running(server)
        assert "disabled" in (await second.ask("tools/call", name=ECHO))["error"]["message"]


async def test_a_changed_tool_is_withheld_in_a_new_project(autojump_clock, folders):
    async with open_rig(server := in_project(pin=True)) as rig:
        assert await cwd_of(await window(rig, folders[0])) == str(folders[0])
        server.tools = [tool("echo", description="Changed")]
        response = await (await window(rig, folders[1])).ask("tools/call", name=ECHO)
        assert "withheld" in response["error"]["message"]


async def test_instructions_that_name_one_project_are_left_out(autojump_clock, folders):
    plain, naming = in_project(), in_project(name="n")
    plain.instructions, naming.instructions = "Be brief.", f"You work in {folders[0]}."
    async with open_rig(plain, naming) as rig:
        await (await window(rig, folders[0])).tool_names()
        assert (await rig.client().open())["instructions"] == "## s\n\nBe brief."


async def test_the_projects_of_a_server_are_bounded(autojump_clock, folders, monkeypatch):
    monkeypatch.setattr(project_links, "MAX_PROJECTS", 1)
    async with open_rig(in_project()) as rig:
        first, second = [await window(rig, folder) for folder in folders]
        await cwd_of(first)
        error = (await second.ask("tools/call", name=ECHO))["error"]
        assert "already runs in 1 projects" in error["message"]
        first.link.close()
        await trio.sleep(0.1)
        assert await cwd_of(second) == str(folders[1])


async def test_a_channel_of_one_project_pushes_to_nobody(autojump_clock):
    async with open_rig(in_project(plugin="a@b"), channels={"allow": ["a@b"]}) as rig:
        assert not rig.pool["s"].spec.channel
