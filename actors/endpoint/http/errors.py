"""The refusal of an HTTP request, with a JSON-RPC error as its body."""

from transports.http.response import HttpResponse
from transports.jsonrpc import INVALID_REQUEST, Failure, Id, RpcError, encode


class HttpError(Exception):
    def __init__(self, status: int, error: RpcError | str, id: Id | None = None) -> None:
        self.status = status
        self.error = RpcError(INVALID_REQUEST, error) if isinstance(error, str) else error
        self.id = id

    def send(self, response: HttpResponse) -> None:
        if self.status == 503:
            response.headers["retry-after"] = "1"
        response.send(self.status, encode(Failure(self.id, self.error)))
