"""How the runtime names itself to servers and clients."""

NAME = "runtime"
VERSION = "0.1.0"

INFO = {"name": NAME, "version": VERSION}
# In the `_meta` of a result for another runtime: the ids of those that it has passed through.
VIA = f"{NAME}/via"
USER_AGENT = f"mcp-actor-runtime/{VERSION}"
