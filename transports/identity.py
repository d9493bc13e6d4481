"""How the runtime names itself to servers and clients."""

NAME = "runtime"
VERSION = "0.1.0"

INFO = {"name": NAME, "version": VERSION}
USER_AGENT = f"mcp-actor-runtime/{VERSION}"
