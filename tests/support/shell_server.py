"""An MCP server whose one tool runs a shell command, and so shows what the server can reach."""

import json
import subprocess
import sys


def answer(method, params):
    if method == "initialize":
        about = {"serverInfo": {"name": "shell", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}}
    if method == "tools/call":
        output = subprocess.getoutput(f"exec </dev/null; {params['arguments']['command']}")
        return {"result": {"content": [{"type": "text", "text": output}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


print("The shell server is up", file=sys.stderr)
for message in map(json.loads, sys.stdin):
    if "id" in message:
        response = answer(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **response}), flush=True)
