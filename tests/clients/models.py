"""Stand-ins for three model APIs. Each makes the calls that it was given, one in each turn."""

import json
from dataclasses import dataclass

import trio

from transports.http.connection import HttpHandler
from transports.http.listener import serve_http

LAST_WORDS = "All calls are made."


@dataclass
class Offer:
    """A tool as the client showed it to the model."""

    name: str
    description: str
    schema: dict
    namespace: str | None = None


class ModelApi(HttpHandler):
    """`calls` maps words of a tool's description to the arguments to call it with.

    A tool that is not offered is not called. `results` has what came back, under the same words.
    """

    def __init__(self, calls):
        self.calls = calls
        self.offers = {}
        self.results = {}

    async def start(self, nursery):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(serve_http, listeners, self)
        self.origin = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"

    def requested(self, request, response):
        if request.method != "POST":
            return response.send(404)
        body = json.loads(request.body)
        offers = {
            words: offer
            for words in self.calls
            for offer in self.read_offers(body)
            if words in offer.description
        }
        results = self.read_results(body)
        self.offers |= offers
        self.results |= zip(offers, results, strict=False)
        if waiting := list(offers)[len(results) :]:
            events = self.call(f"call_{len(results)}", offers[waiting[0]], self.calls[waiting[0]])
        else:
            events = self.say(LAST_WORDS)
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        response.send(200, stream.encode(), "text/event-stream")


class ResponsesApi(ModelApi):
    """OpenAI's Responses API."""

    def read_offers(self, body):
        for entry in body.get("tools", []):
            namespace = entry["name"] if entry["type"] == "namespace" else None
            for tool in entry["tools"] if namespace else [entry]:
                if tool["type"] == "function":
                    yield Offer(tool["name"], tool["description"], tool["parameters"], namespace)

    def read_results(self, body):
        return [item["output"] for item in body["input"] if item["type"] == "function_call_output"]

    def call(self, id, offer, arguments):
        item = {"type": "function_call", "call_id": id, "arguments": json.dumps(arguments)}
        return self._events(item | {"name": offer.name, "namespace": offer.namespace})

    def say(self, text):
        content = [{"type": "output_text", "text": text}]
        return self._events({"type": "message", "role": "assistant", "content": content})

    def _events(self, item):
        return [
            {"type": "response.created", "response": {"id": "response"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "response"}},
        ]


class GeminiApi(ModelApi):
    """Google's `streamGenerateContent`."""

    def read_offers(self, body):
        for entry in body.get("tools", []):
            for tool in entry.get("functionDeclarations", []):
                yield Offer(tool["name"], tool["description"], tool.get("parametersJsonSchema"))

    def read_results(self, body):
        turns = [turn["parts"] for turn in body["contents"]]
        return [parts for parts in turns if any("functionResponse" in part for part in parts)]

    def call(self, id, offer, arguments):
        return self._events({"functionCall": {"id": id, "name": offer.name, "args": arguments}})

    def say(self, text):
        return self._events({"text": text})

    def _events(self, part):
        content = {"role": "model", "parts": [part]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


class ChatCompletionsApi(ModelApi):
    """OpenAI's Chat Completions API."""

    def read_offers(self, body):
        for entry in body.get("tools", []):
            tool = entry["function"]
            yield Offer(tool["name"], tool["description"], tool["parameters"])

    def read_results(self, body):
        """A tool's message holds only text, so its images follow in a message of the user's."""
        results = []
        for message in body["messages"]:
            if message["role"] == "tool":
                results.append([message["content"]])
            elif message["role"] == "user" and results:
                results[-1].append(message["content"])
        return results

    def call(self, id, offer, arguments):
        function = {"name": offer.name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": id, "type": "function", "function": function}
        return self._events({"tool_calls": [call]}, "tool_calls")

    def say(self, text):
        return self._events({"content": text}, "stop")

    def _events(self, delta, reason):
        choice = {"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": reason}
        return [{"choices": [choice]}]
