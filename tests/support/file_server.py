"""A stdio server whose tools are those in a JSON file. Any call announces that they changed."""

import json
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    match json.loads(line):
        case {"method": "initialize", "id": id, "params": {"protocolVersion": version}}:
            info = {"serverInfo": {"name": "file", "version": "1"}, "protocolVersion": version}
            send(id=id, result=info | {"capabilities": {"tools": {"listChanged": True}}})
        case {"method": "tools/list", "id": id}:
            send(id=id, result={"tools": json.loads(Path(sys.argv[1]).read_bytes())})
        case {"method": "tools/call", "id": id}:
            send(method="notifications/tools/list_changed")
            send(id=id, result={"content": []})
        case {"id": id}:
            send(id=id, error={"code": -32601, "message": "Method not found"})
