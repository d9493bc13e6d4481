"""List a server's tools, and call one.

python examples/client.py 'python examples/notes_server.py'
python examples/client.py https://example.com/mcp search '{"query": "trio"}'
"""

import json
import os
import shlex
import sys

import trio

from runtime import Error, open_runtime


async def main(target: str, name: str | None = None, arguments: str = "{}") -> str | int:
    command, *args = shlex.split(target.replace(os.sep, "/"))  # A backslash would escape.
    entry = {"url": target} if "://" in command else {"command": command, "args": args}
    async with open_runtime(servers={"server": entry | {"prefix": ""}}) as host:
        tools = await host.tools()
        (status,) = await host.servers()
        if status.error:
            return status.error
        if name is None:
            for each in tools:
                print(f"{each.name}: {each.description}")
            return 0
        try:
            result = await host.call(name, json.loads(arguments), progress=print)
        except Error as error:
            return str(error)
        print(result.text)
        return int(result.is_error)


if __name__ == "__main__":
    sys.exit(trio.run(main, *sys.argv[1:]) if sys.argv[1:] else __doc__)
