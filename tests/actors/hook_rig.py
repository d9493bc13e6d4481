"""A server whose tools are hooks, and the entries that name them."""

import trio

from .rig import FakeServer, tool

CHECK, OTHER = "mcp__guard__check", "mcp__guard__other"
BEFORE, AFTER = ({"tool": CHECK, "when": when} for when in ("before", "after"))
LENIENT = {"on_error": "allow"}
ALLOW, DENY = {"action": "allow"}, {"action": "deny", "reason": "Not today."}


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def arguments(**given):
    return {"action": "replace", "arguments": given}


def result(words):
    return {"action": "replace", "result": text(words)}


class Guard(FakeServer):
    """Answers with `answer`, which may be a function of its arguments. With None, it holds."""

    def __init__(self, answer=ALLOW, name="guard", **keys):
        super().__init__(name, **{"tools": [tool("check"), tool("other")]} | keys)
        self.answer = answer

    @property
    def seen(self):
        return [each.params["arguments"] for each in self.asked("tools/call")]

    def call_tool(self, asked):
        answer = self.answer(asked.params["arguments"]) if callable(self.answer) else self.answer
        if answer is None:
            self.held.append(asked)
        else:
            asked.answer(content=[], structuredContent=answer)

    async def work_through(self, seconds_each, answer):
        """Take the held calls one at a time, even those that were cancelled."""
        while True:
            if self.held:
                await trio.sleep(seconds_each)
                asked = self.held.pop(0)
                asked.answer(content=[], structuredContent=answer(asked.params["arguments"]))
            else:
                await trio.sleep(0.01)
