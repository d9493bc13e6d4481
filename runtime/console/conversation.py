"""A conversation with a model that uses the runtime's tools."""

import json
from collections.abc import Callable
from typing import Any, Final

import anthropic

from actors.display import one_line
from runtime.library.tools import anthropic_form

from .peer import ControlClient, Json

_MAX_TOKENS: Final = 8192
_MAX_ROUNDS: Final = 50


class Conversation:
    def __init__(self, mcp: ControlClient, model: str) -> None:
        self._mcp = mcp
        self._model = model
        self._messages: list[Any] = []

    async def turn(
        self, text: str, on_text: Callable[[str], None], on_note: Callable[[str], None]
    ) -> None:
        """Sends the user's message, and runs the model's tool calls until it has finished.

        Raises AnthropicError or RequestError. However it ends, another turn can follow.
        """
        self._messages.append({"role": "user", "content": text})
        async with anthropic.AsyncAnthropic() as client:
            for _ in range(_MAX_ROUNDS):
                if not await self._round(client, on_text, on_note):
                    return
        on_note(f"Stopped after {_MAX_ROUNDS} rounds of calls.")

    async def _round(
        self,
        client: anthropic.AsyncAnthropic,
        on_text: Callable[[str], None],
        on_note: Callable[[str], None],
    ) -> bool:
        """Streams one reply and runs its tool calls. Returns whether the model must go on."""
        tools: list[Any] = list(
            map(anthropic_form, (await self._mcp.request("tools/list"))["tools"])
        )
        async with client.messages.stream(
            model=self._model,
            max_tokens=_MAX_TOKENS,
            messages=self._messages,
            tools=tools or anthropic.omit,
        ) as stream:
            async for piece in stream.text_stream:
                on_text(piece)
            reply = await stream.get_final_message()
        if reply.content:
            self._messages.append(reply.to_param())
        uses = [block for block in reply.content if block.type == "tool_use"]
        # The API wants a result for each use, even if the user cancels halfway.
        results: list[Json] = [
            {
                "type": "tool_result",
                "tool_use_id": use.id,
                "content": "Cancelled.",
                "is_error": True,
            }
            for use in uses
        ]
        if results:
            self._messages.append({"role": "user", "content": results})
        if reply.stop_reason != "tool_use":
            if reply.stop_reason != "end_turn":
                on_note(f"The reply ended early: {reply.stop_reason}.")
            return False
        for use, tool_result in zip(uses, results, strict=True):
            on_note(f"→ {use.name} {one_line(json.dumps(use.input, ensure_ascii=False), 200)}")
            result = await self._mcp.call(use.name, use.input)
            on_note(f"{'✗' if result.is_error else '←'} {one_line(result.text, 200)}")
            tool_result |= result.to_anthropic(use.id)
        return True
