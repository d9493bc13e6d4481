"""A server on the official SDK with skills: `skills_server.py NAME [PORT]`."""

import sys

from mcp.extensions.skills.server import SkillDefinition, Skills
from mcp.server.mcpserver import MCPServer

name, *port = sys.argv[1:]
files = {"docs/a guide.md": f"The guide of {name}.", "logo.bin": b"\0\xff"}
skills = Skills(
    SkillDefinition(name="refunds", description="Refunds.", instructions=name, files=files),
    SkillDefinition(name=f"only-{name}", description="Its own.", instructions=name),
)
server = MCPServer(name, extensions=[skills])
if port:
    server.run("streamable-http", port=int(port[0]))
else:
    server.run()
