"""Real replicas, of which the home is frozen or killed."""

import trio

from actors import errors
from tests.support.gateway import MODERN, PATIENCE, said, until

from .homes_rig import ABLE, CLIENTS, Later

HEADERS = {"authorization": f"Bearer {CLIENTS['ann']['token']}"}


async def test_callers_learn_of_a_lost_home_and_get_one_new_link(replicas):
    (root := replicas.folder / "root").mkdir()
    await replicas.start(
        {"p": replicas.puppet(isolation="client")},
        clients=CLIENTS,
        builtin={"root": str(root)},
        permissions={"ask": ["mcp__p__echo"], "allow": ["Edit"]},
    )
    legacy = await replicas.client(at=0, headers=HEADERS)
    modern = await replicas.client(MODERN, headers=HEADERS, capabilities=ABLE)

    async def pids(client, *indexes):
        return {int(said(await client.at(n).call("mcp__p__pid"))) for n in indexes}

    def sleeps():
        return sum(e["message"]["params"]["name"] == "sleep" for e in replicas.events("tools/call"))

    (first,), (own,) = await pids(legacy, 1, 2, 0), await pids(modern, 0, 1, 2)
    for client in legacy, modern:  # An edit needs the read before it.
        (root / "notes").write_text("old")
        await client.at(1).call("Read", file_path="notes")
        edited = await client.at(2).call(
            "Edit", file_path="notes", old_string="old", new_string="new"
        )
        assert (root / "notes").read_text() == "new", said(edited)
    echo = {"name": "mcp__p__echo", "arguments": {"text": "x"}}
    parked = (await modern.at(1).request("tools/call", echo))["result"]
    retry = echo | {"requestState": parked["requestState"], "inputResponses": {}}

    async with trio.open_nursery() as nursery:
        during = Later(nursery, legacy.at(1).call, "mcp__p__sleep", seconds=600)
        await until(sleeps)
        replicas[0].freeze()
        after = Later(nursery, modern.at(2).request, "tools/call", retry)
        moved = [Later(nursery, pids, each, n) for each in (legacy, modern) for n in (1, 2)]
    for response, text in (await during.value(), "may have run"), (await after.value(), "anew"):
        assert response["error"]["code"] == errors.INTERRUPTED
        assert "does not answer" in said(response) and text in said(response)
    (second,), (again,), (new,), (same,) = [await each.value() for each in moved]
    assert first != second == again and own != new == same

    replicas[0].thaw()  # It ends its part, and follows the others.
    await until(lambda: replicas.events("notifications/cancelled"))
    with trio.fail_after(PATIENCE):  # It may have to connect to the store again first.
        while said(await legacy.at(0).call("mcp__p__pid")) != str(second):
            await trio.sleep(0.1)

    third = await replicas.client(at=0, headers=HEADERS)
    async with trio.open_nursery() as nursery:
        during = Later(nursery, third.at(1).call, "mcp__p__sleep", seconds=600)
        await until(lambda: sleeps() == 2)
        await replicas[0].kill()
        after = Later(nursery, modern.at(2).request, "tools/call", retry)
    assert "has gone. The request may have run" in said(await during.value())
    assert "has gone" in said(await after.value())
    assert len(await pids(third, 1, 2)) == 1
    assert sleeps() == 2
