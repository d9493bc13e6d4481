"""Legacy HTTP servers as they are: lost sessions, reasons, and responses on the GET stream."""

import json
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from tests.support.gateway import PATIENCE
from tests.support.remotes import Scripted, reply, sse_opener
from transports.jsonrpc import Failure, Notification, Request, Success, pack
from transports.link import Delivery, Lost, Unauthorized
from transports.protocol import INITIALIZED
from transports.remote import Remote, session_check
from transports.remote.base import SessionExpired
from transports.remote.sse import SseLink
from transports.remote.streamable import StreamableLink


@pytest.fixture(autouse=True)
def quick_second_check(monkeypatch):
    monkeypatch.setattr(session_check, "SECOND_CHECK_AFTER", 0.005)


def refusing(status, code=-32000, *, named=False, words="Own words", **headers):
    def refuse(message, request, response):
        error = {"code": code, "message": words}
        body = {"jsonrpc": "2.0", "id": message["id"] if named else None, "error": error}
        response.headers.update(headers)
        response.send(status, json.dumps(body).encode() if code else words.encode())

    return refuse


def accepting(message, request, response):
    response.send(202)


async def idle():
    await trio.testing.wait_all_tasks_blocked(0.02)


async def ask(link, id, method="tools/call", **params):
    link.send(Request(id, method, pack(params)))
    return await link.receive()


@asynccontextmanager
async def open_session(nursery, *, listed=True, kind=StreamableLink, **on):
    await (server := Scripted(**on)).start(nursery)
    with trio.fail_after(PATIENCE + 1000):
        async with kind.open(Remote(server.url, request_timeout=60, use_proxy=False)) as link:
            await ask(link, 1, "initialize")
            link.send(Notification(INITIALIZED, {}))
            if listed:
                await ask(link, 2, "tools/list")
            await idle()
            yield server, link


def forget(server, refuse):
    server.on |= dict.fromkeys(["tools/call", "tools/list", "ping"], refuse)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 409, 410, 422])
@pytest.mark.parametrize("code", [-32000, None])
async def test_a_session_in_which_all_is_refused_is_lost_and_nothing_ran(
    nursery, monkeypatch, status, code
):
    monkeypatch.setattr(session_check, "SECOND_CHECK_AFTER", 0.3)
    async with open_session(nursery) as (server, link):
        forget(server, refusing(status, code, named=True))
        for id in range(10, 20):
            link.send(Request(id, "tools/call", {}))
        assert {(await link.receive()).delivery for _ in range(10)} == {Delivery.TURNED_AWAY}
        with pytest.raises(SessionExpired):
            await link.receive()


@pytest.mark.parametrize("status", [200, 400, 403, 404, 409, 500])
async def test_a_call_that_alone_is_refused_gets_the_servers_error(nursery, status):
    async with open_session(nursery) as (server, link):
        server.on["tools/call"] = refusing(status, named=True)
        answer = await ask(link, 10)
        assert (answer.id, answer.error.code, str(answer.error)) == (10, -32000, "Own words")
        await idle()
        assert isinstance(await ask(link, 11, "tools/list"), Success)


@pytest.mark.parametrize("refuse", [refusing(200), refusing(500), refusing(500, None)])
async def test_a_session_in_which_all_fails_is_lost_but_the_call_may_have_run(nursery, refuse):
    async with open_session(nursery) as (server, link):
        forget(server, refuse)
        answer = await ask(link, 10)
        assert isinstance(answer, Failure) or answer.delivery is Delivery.MAY_HAVE_RUN
        with pytest.raises(SessionExpired):
            await link.receive()


async def test_a_call_that_still_runs_keeps_a_failing_session(nursery):
    async with open_session(nursery, **{"prompts/get": lambda *_: None}) as (server, link):
        link.send(Request(9, "prompts/get", {}))
        forget(server, refusing(200))
        for id in 10, 11:
            assert isinstance(await ask(link, id), Failure)
            await idle()


async def test_a_call_that_still_runs_keeps_a_refusing_session(nursery):
    async with open_session(nursery, **{"prompts/get": lambda *_: None}) as (server, link):
        link.send(Request(9, "prompts/get", {}))
        forget(server, refusing(400))
        assert isinstance(await ask(link, 10), Failure)
        forget(server, refusing(400, words="No such session"))
        assert (await ask(link, 11)).delivery is Delivery.TURNED_AWAY


@pytest.mark.parametrize(
    ("status", "words"), [(200, "Rate limit of the session"), (403, "Too many")]
)
async def test_load_is_no_lost_session(nursery, status, words):
    async with open_session(nursery) as (server, link):
        forget(server, refusing(status, words=words))
        for id in 10, 11:
            assert str((await ask(link, id)).error) == words
            await idle()


@pytest.mark.parametrize("status", [200, 400])
async def test_a_moments_failure_is_no_lost_session(nursery, status):
    def refuse_once(*request):
        del server.on["tools/list"]
        refusing(status)(*request)

    async with open_session(nursery) as (server, link):
        server.on |= {"tools/call": refusing(status), "tools/list": refuse_once}
        assert isinstance(await ask(link, 10), Failure)
        await idle()
        assert isinstance(await ask(link, 11, "tools/list"), Success)


async def test_a_time_out_at_a_proxy_is_no_lost_session(nursery):
    async with open_session(nursery) as (server, link):
        forget(server, refusing(408, None))
        assert (await ask(link, 10)).delivery is Delivery.MAY_HAVE_RUN


async def test_a_tools_own_404_is_no_lost_session(nursery):
    on = {"tools/call": refusing(404, None, words="Order 7 not found")}
    async with open_session(nursery, **on) as (_, link):
        lost = await ask(link, 10)
        assert lost.delivery is Delivery.MAY_HAVE_RUN and "Order 7" in lost.reason


async def test_a_list_that_fails_in_another_way_keeps_the_session(nursery):
    async with open_session(nursery) as (server, link):
        server.on |= {"tools/call": refusing(200, -32602), "tools/list": refusing(200, -32603)}
        for id in range(10, 15):
            assert isinstance(await ask(link, id), Failure)
            await idle()
        assert server.count("tools/list") < 5


async def test_a_list_that_the_server_lacks_keeps_the_session(nursery):
    async with open_session(nursery, **{"prompts/list": refusing(404, None)}) as (_, link):
        assert "Own words" in (await ask(link, 10, "prompts/list")).reason
        assert isinstance(await ask(link, 11), Success)


async def test_a_session_that_never_worked_shows_the_reason_at_first(mock_clock, nursery):
    mock_clock.rate = 1
    async with open_session(nursery, listed=False) as (server, link):
        forget(server, refusing(400))
        assert str((await ask(link, 10)).error) == "Own words"
        mock_clock.jump(session_check.MIN_AGE)
        assert (await ask(link, 11)).delivery is Delivery.TURNED_AWAY


async def test_a_lost_session_of_http_and_sse(nursery):
    def answer(message, request, response):
        response.send(202)
        streams[0].write(b"data: %b\n\n" % reply(message, {}))

    streams = []
    on = {"GET": sse_opener(streams), "initialize": answer, "tools/list": answer}
    async with open_session(nursery, kind=SseLink, **on) as (server, link):
        server.on["tools/call"] = refusing(400, None)
        assert "Own words" in (await ask(link, 10)).reason
        forget(server, refusing(400, None))
        assert (await ask(link, 11)).delivery is Delivery.TURNED_AWAY


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (b"Ask for\nthe role", "403 (Ask for the role);"),
        (b'{"error_description": "Ask"}', '"Ask"'),
        (b"<html>Ask</html>", "403;"),
        ("禁".encode() * 2000, "禁禁)"),
        (b"Token: " + b"s" * 2000, "403 (Token:);"),
    ],
    ids=["text", "json", "html", "no spaces", "long"],
)
async def test_a_403_keeps_its_reason(nursery, body, shown):
    on = {"tools/call": lambda message, request, response: response.send(403, body)}
    async with open_session(nursery, **on) as (_, link):
        lost = await ask(link, 10)
        assert shown in lost.reason and lost.delivery is Delivery.DID_NOT_RUN


async def test_a_redirect_with_a_challenge_needs_auth(nursery):
    headers = {"location": "https://sign-in.invalid/", "www-authenticate": "Bearer"}
    async with open_session(nursery, **{"tools/call": refusing(302, **headers)}) as (_, link):
        await ask(link, 10)
        with pytest.raises(Unauthorized, match="HTTP 302"):
            await link.receive()


class GetStream:
    def __call__(self, message, request, response):
        self.response = response
        response.start("text/event-stream")
        response.write(b": open\n\n")

    def answer(self, id):
        self.response.write(b"data: %b\n\n" % reply({"id": id}, {}))


@pytest.mark.parametrize("is_early", [True, False])
async def test_a_response_may_come_on_the_get_stream(nursery, is_early):
    held = []
    on = {"GET": (stream := GetStream()), "tools/call": lambda *all: held.append(all[-1])}
    async with open_session(nursery, **on) as (_, link):
        link.send(Request(10, "tools/call", {}))
        steps = [lambda: stream.answer(10), lambda: held[0].send(202)]
        for step in steps if is_early else reversed(steps):
            await idle()
            step()
        assert await link.receive() == Success(10, {})
        await idle()
        assert not link._posts and (await ask(link, 11, "tools/list")).id == 11


@pytest.mark.parametrize("reopens", [True, False])
async def test_a_call_does_not_outwait_a_broken_get_stream_for_ever(mock_clock, nursery, reopens):
    on = {"GET": (stream := GetStream()), "tools/call": accepting}
    async with open_session(nursery, **on) as (server, link):
        link.send(Request(10, "tools/call", {}))
        await idle()
        stream.response.peer.drop()
        if not reopens:
            del server.on["GET"]
        for seconds in 3, 60 * reopens:
            await idle()
            mock_clock.jump(seconds)
        assert isinstance(await link.receive(), Lost)


async def test_the_get_stream_may_break_before_the_202(mock_clock, nursery):
    def call(message, request, response):
        stream.response.peer.drop()
        held.append(response)

    held, on = [], {"GET": (stream := GetStream()), "tools/call": call}
    async with open_session(nursery, **on) as (_, link):
        link.send(Request(10, "tools/call", {}))
        await idle()
        held[0].send(202)
        await idle()
        mock_clock.jump(61)
        assert isinstance(await link.receive(), Lost)


async def test_a_list_that_was_accepted_before_the_stream_opened_is_given_up(mock_clock, nursery):
    on = {"GET": lambda *_: None, "tools/list": accepting}
    async with open_session(nursery, listed=False, **on) as (_, link):
        link.send(Request(10, "tools/list", {}))
        await idle()
        mock_clock.jump(3)
        assert isinstance(await link.receive(), Lost)


async def test_baggage_alone_becomes_a_header(nursery):
    async with open_session(nursery) as (server, link):
        await ask(link, 10, _meta={"baggage": "a=b"})
        assert server.seen[-1][1].headers["baggage"] == "a=b"
