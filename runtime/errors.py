"""The exceptions that a program using the library can meet."""


class Error(Exception):
    """The base of them all."""


class ToolError(Error):
    """Raise this in a tool to fail with a message meant for the model."""


class RequestError(Error):
    """A request got an error in place of a result. `code` and `data` are those of JSON-RPC."""

    def __init__(self, message: str, code: int, data: object = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class NotFound(RequestError):
    """No tool, prompt, resource or server has this name, or the rules hide it."""


class ServerUnavailable(RequestError):
    """The server is down, busy or in need of a login. The request did not run."""


class Interrupted(RequestError):
    """The link closed, or the time ran out. The request may have run."""
