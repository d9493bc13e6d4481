"""An agent loop over the tools of a config. It needs `anthropic`, and ANTHROPIC_API_KEY.

python examples/agent.py config.toml 'What is 2 + 3?'
"""

import sys

import trio
from anthropic import AsyncAnthropic

from runtime import Approval, RequestError, Result, open_runtime

MODEL = "claude-sonnet-5-6"
MAX_TURNS = 20


def approve(call: Approval) -> bool:
    return input(f"Allow {call.tool!r} with {call.arguments!r}? [y/N] ").strip().lower() == "y"


async def main(config: str, task: str) -> None:
    async with open_runtime(config, on_approval=approve) as host, AsyncAnthropic() as model:
        tools = [each.to_anthropic() for each in await host.tools()]
        messages = [{"role": "user", "content": task}]
        for _ in range(MAX_TURNS):
            reply = await model.messages.create(
                model=MODEL, max_tokens=4096, tools=tools, messages=messages
            )
            results = []
            for block in reply.content:
                if block.type == "text":
                    print(block.text)
                elif block.type == "tool_use":
                    try:
                        result = await host.call(block.name, block.input)
                    except RequestError as error:
                        result = Result([{"type": "text", "text": str(error)}], is_error=True)
                    results.append(result.to_anthropic(block.id))
            if not results:
                return
            messages += [reply.to_param(), {"role": "user", "content": results}]


if __name__ == "__main__":
    sys.exit(trio.run(main, *sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
