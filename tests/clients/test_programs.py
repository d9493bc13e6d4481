"""The Inspector and the TypeScript SDK call tools through the runtime, in both eras."""

import pytest

from tests.clients.calls import ARGUMENTS, CALLS, PNG_IN_BASE64, check, holds
from tests.clients.programs import Inspector, TypeScriptSdk
from tests.clients.server import description, receipt

pytestmark = [pytest.mark.clients, pytest.mark.parametrize("transport", ["stdio", "http"])]


@pytest.mark.parametrize(("major", "era"), [(1, "legacy"), (2, "legacy"), (2, "modern")])
async def test_typescript_sdk(home, connect, transport, major, era):
    await connect(sdk := TypeScriptSdk(home, major), transport)
    options = {"versionNegotiation": {"mode": "auto"}} if era == "modern" else {}
    seen = await sdk.run(CALLS, **options)

    assert seen["era"] == era
    check(results := seen["results"])
    assert results[description("failure")]["isError"]
    question, approval = seen["forms"]
    assert question == "Which?"
    assert holds(results[description("question")], "The user chose to accept.")
    assert "mcp__awkward__guarded" in approval
    assert holds(results[description("guarded")], receipt("guarded", ARGUMENTS["guarded"]))


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_inspector(home, connect, transport, era):
    await connect(inspector := Inspector(home), transport)

    async def call(tool, *flags, status=0):
        flags = "--tool-name", tool, *flags
        return await inspector.request(era, "tools/call", *flags, status=status)

    # With this flag it fails on a schema that it knows some client to refuse.
    listing = await inspector.request(era, "tools/list", "--strict")
    names = {tool["description"]: tool["name"] for tool in listing["tools"]}
    assert description("denied") not in names
    result = await call(names[description("天气")], "--tool-arg", "text=晴")
    assert holds(result, receipt("天气", {"text": "晴"}))
    assert holds(await call("mcp__everything__get-tiny-image"), PNG_IN_BASE64)
    assert holds(await call("mcp__awkward__guarded", status=5), "needs approval")
