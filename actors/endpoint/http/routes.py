"""What an HTTP request must pass before it is read as MCP."""

from typing import TYPE_CHECKING, Final

import msgspec

from actors.principal import Principal
from transports.http.listener import HttpResponse
from transports.http.parser import HttpRequest
from transports.jsonrpc import INVALID_REQUEST, Failure, Id, RpcError, encode

from . import health
from .auth import METADATA_PATH, AuthenticationFailed, Authenticator
from .origins import Origins

if TYPE_CHECKING:
    from ..actor import Endpoint

PATH: Final = "/mcp"
METHODS: Final = "GET, POST, DELETE"


class HttpError(Exception):
    def __init__(self, status: int, error: RpcError | str, id: Id | None = None) -> None:
        self.status = status
        self.failure = Failure(
            id, RpcError(INVALID_REQUEST, error) if isinstance(error, str) else error
        )

    def send(self, response: HttpResponse) -> None:
        if self.status == 503:
            response.headers["retry-after"] = "1"
        response.send(self.status, encode(self.failure))


class Routes:
    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint, settings = endpoint, endpoint.settings
        self._origins = Origins(settings.allowed_hosts, settings.allowed_origins)
        self.authenticator = Authenticator(settings)

    def admit(self, request: HttpRequest, response: HttpResponse) -> Principal | None:
        """None if the request has been answered here. Raises Refusal or Undecided."""
        self._check_origin(request, response)
        path, host = request.path.rstrip("/"), request.headers["host"]
        if request.method == "OPTIONS":
            response.headers["allow"] = METHODS
            response.send(204)
        elif path == PATH:
            return self._identify(request, response)
        elif path == "/healthz":
            response.send(200, b"ok\n", "text/plain")
        elif path == "/readyz":
            health.readiness(self._endpoint, response)
        elif path == "/metrics":
            health.metrics(self._endpoint, self._identify(request, response), response)
        elif path in (METADATA_PATH, METADATA_PATH + PATH) and (
            metadata := self.authenticator.metadata(host)
        ):
            response.send(200, msgspec.json.encode(metadata))
        else:
            raise HttpError(404, f"The MCP endpoint is at {PATH}.")
        return None

    def _check_origin(self, request: HttpRequest, response: HttpResponse) -> None:
        origin = request.headers.get("origin")
        if objection := self._origins.objection(request.headers.get("host"), origin):
            raise HttpError(403, objection)
        if origin is not None and self._origins.is_listed(origin):
            asked = request.headers.get("access-control-request-headers", "*")
            response.headers |= {
                "access-control-allow-origin": origin,
                "access-control-allow-methods": METHODS,
                "access-control-allow-headers": asked,
                "access-control-expose-headers": "mcp-session-id, www-authenticate",
                "vary": "origin",
            }

    def _identify(self, request: HttpRequest, response: HttpResponse) -> Principal:
        try:
            return self.authenticator.identify(request.headers)
        except AuthenticationFailed as unknown:
            if unknown.status == 401:
                challenge = self.authenticator.challenge(request.headers["host"], unknown.error)
                response.headers["www-authenticate"] = challenge
            raise HttpError(unknown.status, str(unknown)) from None
