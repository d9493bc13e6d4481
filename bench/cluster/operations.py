"""What a client does, for either era.

An operation returns if it worked, and raises Failed if it met an error that a fault could explain.
It raises AssertionError for what nothing may cause, such as an answer to another call.
"""

import contextlib
import json
import re

import httpx
import trio

from actors.kernel import background
from tests.support.gateway import MODERN

PAGE = 4000  # The config's `max_result_chars`.
_POLL = 0.02
_NEXT_PAGE = re.compile(r"\n\[[\d,]+ more characters\. To go on, .*(mcp://result/\S+)\]$")


class Failed(Exception):
    def __init__(self, message, code=None):
        super().__init__(message)
        self.code = code


class Operation:
    """One use of a tool. Its `mark` is in the arguments, so the server's ledger names it."""

    def __init__(self, client, server, mark, ledger):
        self._client = client
        self.server, self.mark, self._ledger = server, mark, ledger
        self.is_modern = client.version == MODERN
        self.may_run = True

    async def plain(self):
        text = f"text {self.mark}"
        assert _text(await self._call("echo", text=text)) == text

    async def question(self):
        def answer(question):
            assert question["message"] == f"question {self.mark}", question
            return {"action": "accept", "content": {"answer": f"answer {self.mark}"}}

        result = await self._call("ask", answer, text=f"question {self.mark}")
        if _text(result) == "<no answer>":
            raise Failed("The server got no answer.")
        assert _text(result) == f"answer {self.mark}", result

    async def approval(self, copies=2):
        """A modern client sends so many copies of its approval at once."""
        self.may_run = False
        result = await self._call("mirror", self._approver("accept"), copies)
        assert self.may_run and result["structuredContent"] == {"mark": self.mark}, result

    async def refusal(self):
        self.may_run = False
        try:
            result = await self._call("mirror", self._approver("decline"))
        except Failed as failure:
            if failure.code != "isError":
                raise
        else:
            raise AssertionError(f"A call that was declined gave {result}")

    async def cancellation(self):
        """A legacy client sends a notification, and a modern one hangs up."""
        id, failures = next(self._client.ids), []

        async def call():
            try:
                await self._request("tools/call", self._params("sleep", seconds=3600), id=id)
            except Failed as failure:
                failures.append(failure)

        async with background() as nursery:
            nursery.start_soon(call)
            while not (failures or self._ledger.servers(self.mark, "began")):
                await trio.sleep(_POLL)
            if failures:
                raise failures[0]
            if not self.is_modern:
                await self._post(method="notifications/cancelled", params={"requestId": id})
                return await self._cancelled()
        await self._cancelled()

    async def subscription(self):
        """A legacy client hears the update on its session's stream, which `keep_stream` reads."""
        listed = (await self._request("resources/list", {}))["resources"]
        (uri,) = (each["uri"] for each in listed if each["title"] == self.server)
        async with background() as nursery:
            if self.is_modern:
                wanted = {"notifications": {"resourceSubscriptions": [uri]}}
                nursery.start_soon(self._listen, wanted)
            else:
                await self._request("resources/subscribe", {"uri": uri})
            self._client.heard.clear()
            touch = {"name": f"mcp__{self.server}__touch", "arguments": {}}
            while uri not in (u["uri"] for u in self._client.notifications("resources/updated")):
                await self._request("tools/call", touch)
                await trio.sleep(5 * _POLL)
        if not self.is_modern:
            await self._request("resources/unsubscribe", {"uri": uri})

    async def big_result(self):
        whole = f"{self.mark:09} " * (PAGE // 4)
        pages = [_text(await self._call("echo", text=whole))]
        while link := _NEXT_PAGE.search(pages[-1]):
            pages[-1] = pages[-1][: link.start()]
            result = await self._request("resources/read", {"uri": link[1]})
            pages.append(result["contents"][0]["text"])
        assert len(pages) == 3 and "".join(pages) == whole, pages

    def _approver(self, action):
        def answer(question):
            assert question["message"].endswith(f'{{"mark":{self.mark}}}'), question
            self.may_run = action == "accept"
            return {"action": action, "content": {}}

        return answer

    async def _cancelled(self):
        while not self._ledger.servers(self.mark, "cancelled"):
            await trio.sleep(_POLL)

    async def _listen(self, params):
        await self._request("subscriptions/listen", params)
        raise Failed("The subscription was ended.")

    def _params(self, tool, **arguments):
        return {"name": f"mcp__{self.server}__{tool}", "arguments": arguments | {"mark": self.mark}}

    async def _call(self, tool, answer=None, copies=1, **arguments):
        params = self._params(tool, **arguments)
        result = await self._request("tools/call", params, answer)
        if _asks(result):
            answers = {key: answer(each["params"]) for key, each in result["inputRequests"].items()}
            retry = params | {"inputResponses": answers, "requestState": result["requestState"]}
            result = await self._retry(retry, copies)
        if result.get("isError"):
            raise Failed(_text(result), "isError")
        return result

    async def _retry(self, params, copies):
        results, failures = [], []

        async def send():
            try:
                results.append(await self._request("tools/call", params))
            except Failed as failure:
                failures.append(failure)

        async with trio.open_nursery() as nursery:
            for _ in range(copies):
                nursery.start_soon(send)
        if complete := [each for each in results if not _asks(each)]:
            return min(complete, key=lambda each: each.get("isError", False))
        raise failures[0] if failures else Failed("The question was asked again.")

    async def _request(self, method, params, answer=None, id=None):
        body, headers = self._client.envelope(method, params, id)
        async with self._response(body, headers) as response:
            if response.headers.get("content-type") != "text/event-stream":
                return _result(json.loads(await response.aread()), body["id"])
            async with contextlib.aclosing(response.aiter_lines()) as lines:
                async for line in lines:
                    message = json.loads(line[6:]) if line.startswith("data: ") else {}
                    if message.get("method") == "elicitation/create":
                        await self._post(id=message["id"], result=answer(message["params"]))
                    elif "method" in message:
                        self._client.heard.append(message)
                    elif message:
                        return _result(message, body["id"])
        raise Failed("The stream ended with no response.")

    async def _post(self, **members):
        async with self._response({"jsonrpc": "2.0", **members}, {}) as response:
            if response.status_code != 202:
                error = json.loads(await response.aread())["error"]
                raise Failed(error["message"], error["code"])

    @contextlib.asynccontextmanager
    async def _response(self, body, headers):
        http, url = self._client.http, self._client.url
        try:
            async with http.stream("POST", url, json=body, headers=headers) as response:
                assert response.status_code != 404, f"A session was lost: {await response.aread()}"
                if response.status_code == 502:
                    raise Failed("nginx answered 502.")
                yield response
        except httpx.TransportError as error:
            raise Failed(f"The connection was cut: {type(error).__name__}.") from None


async def keep_stream(client):
    """Opens a legacy session's stream again whenever it ends, as the SDKs' clients do."""
    while True:
        with contextlib.suppress(httpx.TransportError):
            async with (
                client.http.stream("GET", client.url) as response,
                contextlib.aclosing(response.aiter_lines()) as lines,
            ):
                assert response.status_code != 404, f"A session was lost: {await response.aread()}"
                async for line in lines:
                    if line.startswith("data: {"):
                        client.heard.append(json.loads(line[6:]))
        await trio.sleep(10 * _POLL)


def _result(response, id):
    assert response["id"] == id, response
    if error := response.get("error"):
        raise Failed(error["message"], error["code"])
    return response["result"]


def _asks(result):
    return result.get("resultType") == "input_required"


def _text(result):
    return result["content"][0]["text"]
