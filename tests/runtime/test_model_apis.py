"""Tools and results in the forms of model APIs, and calls with the names that a model was given."""

import base64
import json
import sys

import pytest
from mcp import Client

from runtime import InProcessServer, Result, open_runtime, tool
from tests.support.gateway import free_port, listening, until

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
FOR_ANTHROPIC = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": PNG},
}
URL = f"data:image/png;base64,{PNG}"


def text(words):
    return {"type": "text", "text": words}


@tool
def measure(größe: int) -> int:
    return größe


async def test_a_call_with_the_names_that_a_model_was_given_reaches_the_tool():
    async with open_runtime(servers={"s": InProcessServer([measure])}) as host:
        (served,) = await host.tools()
        schema = served.to_anthropic()["input_schema"]
        assert schema == served.to_openai()["function"]["parameters"]
        assert schema == measure.to_openai(responses=True)["parameters"]
        (name,) = schema["properties"]
        assert name.isascii() and list(served.input_schema["properties"]) == ["größe"]
        for arguments in {name: 3}, {"größe": 3}:
            assert (await host.call(served.name, arguments)).text == "3"
            assert (await served.call(arguments)).text == "3"
            assert (await measure.call(arguments)).text == "3"


def test_a_result_keeps_the_order_of_its_texts_and_images():
    result = Result(
        [text("a"), text("b"), IMAGE, text(" "), IMAGE, {"type": "audio", "mimeType": "audio/wav"}]
    )
    assert result.to_anthropic("id") == {
        "type": "tool_result",
        "tool_use_id": "id",
        "content": [text("a\nb"), FOR_ANTHROPIC, FOR_ANTHROPIC, text("[audio: audio/wav]")],
        "is_error": False,
    }
    (item,) = result.to_openai("id", responses=True)
    assert [each.get("image_url") for each in item["output"]] == [None, URL, URL, None]
    answer, images = result.to_openai("id")
    assert (answer["role"], answer["tool_call_id"]) == ("tool", "id") and "a\nb" in answer[
        "content"
    ]
    assert images == {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": URL}}] * 2,
    }


def test_an_error_is_only_text_for_anthropic_and_says_so_for_openai():
    block = Result([text("No."), IMAGE], is_error=True).to_anthropic()
    assert block == {
        "type": "tool_result",
        "content": [text("No.\n[image: image/png]")],
        "is_error": True,
    }
    failed = Result([text("No.")], is_error=True)
    assert failed.to_openai() == [{"role": "tool", "content": "The tool failed.\nNo."}]
    assert failed.to_openai(responses=True)[0]["output"] == "The tool failed.\nNo."


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (text(""), text("[No output.]")),
        (IMAGE | {"mimeType": "image/jpg", "data": f"{PNG[:4]}\r\n{PNG[4:]}"}, FOR_ANTHROPIC),
        ({"type": "resource", "resource": {"mimeType": "image/png", "blob": PNG}}, FOR_ANTHROPIC),
        (IMAGE | {"mimeType": "image/svg+xml", "data": "PHN2Zz4="}, text("[image: image/svg+xml]")),
        (IMAGE | {"data": "not Base64!"}, text("[image: image/png]")),
        (IMAGE | {"data": "AAAA" * (2 << 20)}, text("[image: image/png]")),
    ],
)
def test_nothing_is_sent_that_the_messages_api_refuses(block, expected):
    assert Result([block]).to_anthropic()["content"] == [expected]


def test_texts_share_one_limit_and_structured_content_stands_in_for_none():
    content = Result([text("x" * 60_000), IMAGE] * 3).to_anthropic()["content"]
    assert 99_000 < sum(len(each.get("text", "")) for each in content) <= 100_000
    assert "Truncated" in content[2]["text"] and content.count(FOR_ANTHROPIC) == 3
    assert json.loads(Result([], structured={"a": 1}).to_openai()[0]["content"]) == {"a": 1}


SERVER_WITH_A_HEADER = """
import sys, uvicorn
from typing import Annotated
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import Field

server = MCPServer("s", log_level="ERROR")
Region = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]

@server.tool()
def where(región: Region, ctx: Context):
    return f"{región} {ctx.request_context.request.headers['mcp-param-region']}"

uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="error")
"""


async def test_a_renamed_argument_keeps_its_header_between_official_peers(gateway):
    port = free_port()
    await gateway.launch([sys.executable, "-c", SERVER_WITH_A_HEADER, port])
    await until(lambda: listening(port))
    servers = {"s": {"url": f"http://127.0.0.1:{port}/mcp"}}
    await gateway.start(servers, endpoint={"schemas": "portable"})
    async with Client(gateway.url) as client:
        (listed,) = (await client.list_tools()).tools
        (name,) = listed.input_schema["properties"]
        result = await client.call_tool(listed.name, {name: "north"})
    assert name.isascii() and result.content[0].text == "north north"


def test_a_model_gets_the_structured_content_if_the_text_is_blank():
    result = Result([text(""), text(" ")], structured={"a": 1})
    assert json.loads(result.to_anthropic()["content"][0]["text"]) == {"a": 1}
    assert json.loads(result.to_openai()[0]["content"]) == {"a": 1}


def test_editing_a_schema_for_a_model_leaves_the_tool_as_it_is():
    @tool
    def plain(size: int) -> int:
        return size

    before = json.dumps(plain.input_schema)
    plain.to_anthropic()["input_schema"]["properties"]["size"]["type"] = "null"
    plain.to_openai()["function"]["parameters"]["required"].append("more")
    assert json.dumps(plain.input_schema) == before
