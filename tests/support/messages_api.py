"""A stand-in for the Messages API. Its model calls one tool, then repeats what that said."""

import json

import trio

from transports.http.connection import HttpHandler
from transports.http.listener import serve_http


class MessagesApi(HttpHandler):
    def __init__(self, tool, arguments):
        self._use = {"type": "tool_use", "id": "use_1", "name": tool, "input": arguments}
        self.requests = []

    async def start(self, nursery):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(serve_http, listeners, self)
        origin = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        return {
            "ANTHROPIC_BASE_URL": origin,
            "ANTHROPIC_API_KEY": "stand-in",
            "NO_PROXY": "127.0.0.1",
        }

    def requested(self, request, response):
        self.requests.append(body := json.loads(request.body))
        last = body["messages"][-1]["content"]
        if isinstance(last, str):
            block, reason = self._use, "tool_use"
        else:
            told = last[0]["content"]
            text = f"It said {told if isinstance(told, str) else told[0]['text']}"
            block, reason = {"type": "text", "text": text}, "end_turn"
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "usage": usage,
        }
        if not body.get("stream"):
            return response.send(
                200, json.dumps(message | {"content": [block], "stop_reason": reason}).encode()
            )

        def event(kind, **facts):
            response.write(
                f"event: {kind}\ndata: {json.dumps({'type': kind, **facts})}\n\n".encode()
            )

        response.start("text/event-stream")
        event("message_start", message=message | {"content": []})
        if reason == "tool_use":
            event("content_block_start", index=0, content_block=block | {"input": {}})
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            event("content_block_start", index=0, content_block=block | {"text": ""})
            deltas = [{"type": "text_delta", "text": each} for each in block["text"]]
        for delta in deltas:
            event("content_block_delta", index=0, delta=delta)
        event("content_block_stop", index=0)
        event("message_delta", delta={"stop_reason": reason}, usage=usage)
        event("message_stop")
        response.end()

    def disconnected(self, peer):
        pass
