"""A stdio server that keeps notes in memory. It needs only the standard library."""

import json
import sys

TOOLS = [
    {
        "name": "remember",
        "description": "Keep a note until the server stops.",
        "inputSchema": {
            "type": "object",
            "properties": {"text": {"type": "string"}},
            "required": ["text"],
        },
    },
    {"name": "recall", "description": "List the notes.", "inputSchema": {"type": "object"}},
]
notes = []


def call(name, arguments):
    if name == "recall":
        return say("\n".join(notes) or "There are no notes yet.")
    if not isinstance(arguments.get("text"), str):
        return say("Give the note as `text`.") | {"isError": True}
    notes.append(arguments["text"])
    return say(f"Kept note {len(notes)}.")


def say(text):
    return {"content": [{"type": "text", "text": text}]}


def answer(method, params):
    if method == "initialize":
        info = {"name": "notes", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": TOOLS}
    if method == "tools/call":
        return call(params["name"], params.get("arguments") or {})
    return {} if method == "ping" else None


for request in map(json.loads, sys.stdin.buffer):
    if "id" in request:
        result = answer(request["method"], request.get("params") or {})
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        reply = unknown if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
