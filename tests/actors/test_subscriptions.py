"""Subscriptions to resources, and the links in results: their limits, and hidden servers."""

import pytest
import trio

from actors.endpoint import resource_uris, subscriptions
from transports.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND
from transports.link import Lost
from transports.protocol import RESOURCE_NOT_FOUND, SUBSCRIPTION_ID, Era

from .rig import Asked, ignore, open_rig, settle, tool
from .test_relay import hold, join, librarian

NOTE = "note://a"


async def listen(client, *uris):
    id = client.send("subscriptions/listen", notifications={"resourceSubscriptions": uris})
    await trio.sleep(1)
    return id


async def watch(client, uri):
    if client.era is Era.MODERN:
        await listen(client, uri)
    else:
        await client.ask("resources/subscribe", uri=uri)


async def updates(client, server, uri=NOTE):
    client.heard.clear()
    server.peer.notify("resources/updated", uri=uri)
    await settle()
    return [each["uri"] for each in client.notified("resources/updated")]


async def linked(client, server, *uris):
    id = await hold(client)
    server.held[-1].answer(content=[{"type": "resource_link", "uri": uri} for uri in uris])
    await client.response(id)


async def test_a_session_at_its_limit_can_only_repeat_or_replace_a_subscription(
    autojump_clock, monkeypatch
):
    monkeypatch.setattr(subscriptions, "MAX_SUBSCRIPTIONS", 2)
    async with open_rig(server := librarian("s")) as rig:
        client = await join(rig, Era.LEGACY)
        answers = [await client.ask("resources/subscribe", uri=f"t://{n}") for n in (1, 2, 2, 3)]
        assert ["error" in each for each in answers] == [False, False, False, True]
        await client.ask("resources/unsubscribe", uri="t://1")
        await watch(client, "t://3")
        assert server.watched == ["t://2", "t://3"]


async def test_a_listen_past_the_limit_subscribes_to_nothing(autojump_clock, monkeypatch):
    monkeypatch.setattr(subscriptions, "MAX_SUBSCRIPTIONS", 2)
    async with open_rig(server := librarian("s")) as rig:
        id = await listen(client := rig.client(), "t://1", "t://2", "t://3")
        assert not server.watched
        assert (await client.response(id))["error"]["code"] == INVALID_PARAMS


async def test_a_listen_needs_a_filter(autojump_clock):
    async with open_rig() as rig:
        assert (await rig.client().ask("subscriptions/listen"))["error"]["code"] == INVALID_PARAMS


@pytest.mark.parametrize("uri", [NOTE, "t://1", f"mcp://via.s/{NOTE}"])
async def test_a_hidden_servers_resource_cannot_be_watched_or_read(autojump_clock, uri):
    async with open_rig(server := librarian("s"), permissions={"deny": ["mcp__s"]}) as rig:
        old, new = await join(rig, Era.LEGACY), rig.client()
        for method in "resources/subscribe", "resources/read":
            assert (await old.ask(method, uri=uri))["error"]["code"] == RESOURCE_NOT_FOUND
        assert (await new.ask("resources/read", uri=uri))["error"]["code"] == INVALID_PARAMS
        await listen(new, uri)
        assert new.notified("subscriptions/acknowledged")[0]["notifications"] == {}
        assert not server.watched


@pytest.mark.parametrize("era", Era)
async def test_updates_stop_when_a_reload_hides_their_server(autojump_clock, era):
    async with open_rig(server := librarian("s")) as rig:
        await watch(client := await join(rig, era), NOTE)
        assert await updates(client, server) == [NOTE]
        await rig.reload(permissions={"deny": ["mcp__s"]})
        assert await updates(client, server) == []


@pytest.mark.parametrize("era", Era)
async def test_a_subscription_follows_a_server_that_a_reload_replaced(autojump_clock, era):
    async with open_rig(server := librarian("s", era)) as rig:
        await watch(client := await join(rig, Era.LEGACY), NOTE)
        server.entry["args"] = ["changed"]
        await rig.reload()
        await trio.sleep(15)
        assert len(server.peers) == 2 and await updates(client, server) == [NOTE]


async def test_an_update_has_the_uri_by_which_the_client_subscribed(autojump_clock):
    async with open_rig(librarian("r"), server := librarian("s")) as rig:
        await watch(client := await join(rig, Era.LEGACY), alias := f"mcp://via.s/{NOTE}")
        assert server.watched == [NOTE] and await updates(client, server) == [alias]


@pytest.mark.parametrize("era", Era)
async def test_a_refused_subscription_is_an_error_and_can_be_tried_again(autojump_clock, era):
    server = librarian("s", era)
    usual = dict(server.handlers)
    server.handlers |= dict.fromkeys(["resources/subscribe", "subscriptions/listen"], Asked.refuse)
    async with open_rig(server) as rig:
        client = await join(rig, Era.LEGACY)
        refusal = await client.ask("resources/subscribe", uri=NOTE)
        assert refusal["error"]["code"] == METHOD_NOT_FOUND
        server.handlers |= usual
        await watch(client, NOTE)
        assert server.watched == [NOTE]


async def test_a_listen_is_acknowledged_only_for_what_the_server_granted(autojump_clock):
    granted = {"resourceSubscriptions": [NOTE]}
    server = librarian("s", Era.MODERN)
    server.handlers["subscriptions/listen"] = lambda asked: asked.peer.notify(
        "subscriptions/acknowledged", _meta={SUBSCRIPTION_ID: asked.id}, notifications=granted
    )
    async with open_rig(server) as rig:
        await listen(client := rig.client(), NOTE, "t://1")
        assert client.notified("subscriptions/acknowledged")[0]["notifications"] == granted


def cancel(asked):
    asked.peer.notify("cancelled", requestId=asked.id)


def close_stream(asked):
    asked.peer.send(Lost(asked.id, "the stream ended"))


@pytest.mark.parametrize("end", [Asked.answer, Asked.refuse, cancel, close_stream])
async def test_a_listen_that_the_server_ends_is_opened_again_and_the_gap_made_good(
    autojump_clock, end
):
    async with open_rig(server := librarian("s", Era.MODERN)) as rig:
        await watch(client := await join(rig, Era.LEGACY), NOTE)
        listens = server.asked("subscriptions/listen")
        end(listens[-1])
        server.tools = [tool("unannounced")]
        await trio.sleep(5)
        assert len(server.asked("subscriptions/listen")) == len(listens) + 1
        assert await client.tool_names() == ["mcp__s__unannounced"]
        assert client.notified("resources/updated") == [{"uri": NOTE}]


async def test_a_first_listen_that_fails_is_a_gap_too(autojump_clock):
    server = librarian("s", Era.MODERN)
    usual = dict(server.handlers)
    server.handlers["subscriptions/listen"] = lambda asked: asked.refuse(INTERNAL_ERROR)
    async with open_rig(server) as rig:
        await trio.sleep(1)
        server.tools, server.handlers = [tool("unannounced")], usual
        await trio.sleep(5)
        assert rig.originals(server) == ["unannounced"]


async def test_a_server_that_ends_every_listen_is_asked_ever_more_rarely(autojump_clock):
    server = librarian("s", Era.MODERN)
    acknowledge = server.handlers["subscriptions/listen"]
    server.handlers["subscriptions/listen"] = lambda asked: (acknowledge(asked), cancel(asked))
    async with open_rig(server):
        await trio.sleep(600)
        assert 10 < len(server.asked("subscriptions/listen")) < 30


async def test_a_server_cannot_cancel_a_clients_call(autojump_clock):
    async with open_rig(server := librarian("s", Era.MODERN)) as rig:
        id = await hold(client := await join(rig, Era.MODERN))
        cancel(server.held[0])
        server.held[0].answer(content=[])
        assert "result" in await client.response(id)


async def test_a_listen_that_is_never_acknowledged_is_cancelled_and_sent_again(autojump_clock):
    server = librarian("s", Era.MODERN)
    server.handlers["subscriptions/listen"] = ignore
    async with open_rig(server):
        await trio.sleep(65)
        first, _ = server.asked("subscriptions/listen")
        assert server.peer.cancelled == [first.id]


async def test_only_the_latest_links_of_a_sane_length_are_remembered(autojump_clock, monkeypatch):
    monkeypatch.setattr(resource_uris, "MAX_LINKS", 2)
    uris = "x://1", "x://2", "x://3", f"x://{'4' * 5000}"
    async with open_rig(librarian("r"), server := librarian("s")) as rig:
        await linked(client := await join(rig, Era.LEGACY), server, *uris)
        readable = ["result" in await client.ask("resources/read", uri=uri) for uri in uris]
        assert readable == [False, True, True, False]


async def test_a_link_leads_nowhere_once_a_reload_hides_its_server(autojump_clock):
    async with open_rig(librarian("r"), server := librarian("s")) as rig:
        await linked(client := await join(rig, Era.LEGACY), server, "x://1")
        await rig.reload(permissions={"deny": ["mcp__s"]})
        await client.ask("resources/read", uri="x://1")
        assert not server.asked("resources/read")
