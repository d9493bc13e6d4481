"""A stdio server of the official SDK, with the names, schemas and results that trouble clients.

Clients rename tools, so each has a description of its own by which a model can find it.
"""

import json

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

TEXT = {"type": "string"}
PLAIN = {"type": "object", "properties": {"text": TEXT}}
# The last two differ only in the middle, which is what Gemini CLI cuts from a long name.
NAMES = ["echo", "get-user", "get_user", "files/read v2.0", "天气"]
NAMES += [f"{'x' * 45}{digit}{'x' * 45}" for digit in "12"]
# Each schema comes with arguments that fit it.
SCHEMAS = {
    "root_any_of": (
        {
            "type": "object",
            "anyOf": [
                {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
                {"properties": {"email": TEXT}, "required": ["email"]},
            ],
        },
        {"id": 7},
    ),
    "odd_properties": (
        {"type": "object", "properties": {"filter[name]": TEXT, "$top": {"type": "integer"}}},
        {"filter[name]": "a", "$top": 3},
    ),
    "no_items": ({"type": "object", "properties": {"rows": {"type": "array"}}}, {"rows": ["a"]}),
    "reference": (
        {"type": "object", "properties": {"to": {"$ref": "#/$defs/to"}}, "$defs": {"to": PLAIN}},
        {"to": {"text": "a"}},
    ),
    "true_property": ({"type": "object", "properties": {"value": True}}, {"value": "a"}),
}
OTHERS = ["failure", "error", "question", "guarded", "denied"]
FORM = {"type": "object", "properties": {"answer": TEXT}, "required": ["answer"]}


def description(name):
    return f"The tool <{name}>."


def receipt(name, arguments):
    """The result of a call. It shows which tool ran, and with what."""
    return f"{name} got {json.dumps(arguments, ensure_ascii=False, sort_keys=True)}"


def result(text, **members):
    return types.CallToolResult(content=[types.TextContent(text=text)], **members)


async def list_tools(context, params):
    schemas = dict.fromkeys(NAMES + OTHERS, PLAIN) | {k: v for k, (v, _) in SCHEMAS.items()}
    tools = [
        types.Tool(name=name, description=description(name), input_schema=schema)
        for name, schema in schemas.items()
    ]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    match params.name:
        case "failure":
            return result("The disk is full.", is_error=True)
        case "error":
            raise MCPError(-31999, "The server refuses.")
        case "question" if params.input_responses:
            return result(f"The user chose to {params.input_responses['form'].action}.")
        case "question":
            form = types.ElicitRequestFormParams(message="Which?", requested_schema=FORM)
            requests = {"form": types.ElicitRequest(params=form)}
            return types.InputRequiredResult(input_requests=requests)
    return result(receipt(params.name, params.arguments))


async def main():
    server = Server("awkward", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
