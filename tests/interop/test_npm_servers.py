"""The reference servers from npm, through the runtime, for the official Python client."""

import subprocess

import pytest
from mcp import Client, StdioServerParameters, types

from tests.interop import stock
from tests.support.gateway import MODERN, RUNTIME, free_port, listening, said, until

pytestmark = pytest.mark.interop


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_reference_servers(gateway, mode, transport):
    commands, folder = stock.reference_servers(), gateway.folder
    gateway.write(
        {
            "files": {"command": f"{commands}/mcp-server-filesystem", "args": [str(folder)]},
            "memory": {
                "command": f"{commands}/mcp-server-memory",
                "env": {"MEMORY_FILE_PATH": str(folder / "graph")},
            },
            "all": {"command": f"{commands}/mcp-server-everything"},
        }
    )
    target = StdioServerParameters(
        command=RUNTIME[0], args=[*RUNTIME[1:], "run", str(gateway.config)]
    )
    if transport == "http":
        await gateway.start()
        target = gateway.url
    async with Client(target, mode=mode) as client:
        assert (client.protocol_version == MODERN) == (mode == "auto")
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"mcp__files__write_file", "mcp__memory__read_graph", "mcp__all__echo"} <= names

        note = {"path": str(folder / "note.txt")}
        await client.call_tool("mcp__files__write_file", note | {"content": "天气\n"})
        assert (await client.call_tool("mcp__files__read_text_file", note)).content[
            0
        ].text == "天气\n"
        assert (await client.call_tool("mcp__files__read_text_file", {"path": "/"})).is_error

        entity = {"name": "trio", "entityType": "library", "observations": ["friendly"]}
        await client.call_tool("mcp__memory__create_entities", {"entities": [entity]})
        graph = await client.call_tool("mcp__memory__read_graph", {})
        assert graph.structured_content["entities"] == [entity]

        image = await client.call_tool("mcp__all__get-tiny-image", {})
        assert "image" in [block.type for block in image.content]
        steps = []

        async def note_progress(progress, total, message):
            steps.append(progress)

        await client.call_tool(
            "mcp__all__trigger-long-running-operation",
            {"duration": 0.3, "steps": 3},
            progress_callback=note_progress,
        )
        await until(lambda: steps[:2] == [1, 2])


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_first_call_meets_the_clients_own_roots(gateway, mode):
    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=gateway.folder.as_uri())])

    command = f"{stock.reference_servers()}/mcp-server-filesystem"
    await gateway.start({"files": {"command": command, "isolation": "client"}})
    async with Client(gateway.url, mode=mode, list_roots_callback=list_roots) as client:
        result = await client.call_tool("mcp__files__list_directory", {"path": str(gateway.folder)})
        assert not result.is_error, result


@pytest.mark.parametrize(("kind", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_a_restart_of_a_reference_server_costs_no_call(gateway, kind, path):
    async def launch():
        process = await gateway.launch(command, stdout=subprocess.DEVNULL)
        await until(lambda: listening(port))
        return process

    command, port = [f"{stock.reference_servers()}/mcp-server-everything", kind], free_port()
    gateway.env["PORT"] = str(port)
    process = await launch()
    client = await gateway.serve({"all": {"url": f"http://127.0.0.1:{port}/{path}"}})
    assert said(await client.call("mcp__all__echo", message="one")) == "Echo: one"
    process.kill()
    await process.wait()
    await launch()
    assert said(await client.call("mcp__all__echo", message="two")) == "Echo: two"
