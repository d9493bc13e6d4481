"""How the runtime names itself to servers and clients."""

NAME = "runtime"
VERSION = "0.1.0"
