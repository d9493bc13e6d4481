"""A channel on stdio. `say` pushes a message; `verdict` sets how it answers for permission."""

import json
import sys

CHANNEL = "notifications/claude/channel"
OFFERS = {"tools": {}, "experimental": {"claude/channel": {}, "claude/channel/permission": {}}}
verdict, asked = None, []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def judge(request, behavior):
    send(
        method=f"{CHANNEL}/permission",
        params={"request_id": request["request_id"], "behavior": behavior},
    )


for message in map(json.loads, sys.stdin):
    method, params, result = message["method"], message["params"], {}
    if method == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": OFFERS}
    elif method == "tools/list":
        result = {
            "tools": [
                {"name": name, "inputSchema": {"type": "object"}} for name in ("say", "verdict")
            ]
        }
    elif method == f"{CHANNEL}/permission_request":
        asked.append(params)
        if verdict:
            judge(params, verdict)
    elif method == "tools/call":
        if params["name"] == "say":
            send(method=CHANNEL, params=params["arguments"])
        else:
            verdict = params["arguments"]["behavior"]
            for request in asked:
                judge(request, verdict)
        result = {"content": [], "structuredContent": {"asked": asked}}
    if "id" in message:
        send(id=message["id"], result=result)
