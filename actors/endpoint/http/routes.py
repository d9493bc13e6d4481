"""The routes of the HTTP endpoint, and the checks that every request to it passes first."""

import logging
from collections.abc import Callable
from typing import Final

import msgspec
import trio

from actors import errors
from actors.kernel import Reply, Scheduler
from actors.principal import Principal
from actors.quotas import Quotas
from transports.cluster.interface import StoreUnavailable
from transports.credentials.token_errors import KeysNeeded, KeysUnavailable
from transports.http.connection import FREE_INPUT
from transports.http.parser import HttpRequest
from transports.http.response import HttpPeer, HttpResponse

from ..settings import EndpointSettings
from ..views import Views
from .auth import AuthenticationFailed, Authenticator
from .errors import HttpError, send_busy
from .health import Health
from .modern_clients import HttpSender
from .origins import Origins
from .paths import PATH, Paths, is_mcp, toolset_in
from .sessions import LookUp, LookUpNeeded
from .streamable import METHODS, StreamableHttp
from .uploads import Uploads

logger = logging.getLogger(__name__)

_PROBES: Final = "/healthz", "/readyz"
# For HTTP/1.0, which may omit Host. A browser never does, so this admits no web page.
_DEFAULT_HOST: Final = "localhost"


class Routes:
    def __init__(
        self,
        scheduler: Scheduler,
        mcp: StreamableHttp,
        health: Health,
        views: Views,
        quotas: Quotas,
        settings: EndpointSettings,
    ) -> None:
        self._scheduler = scheduler
        self._mcp = mcp
        self._health = health
        self._views = views
        self._quotas = quotas
        self._uploads = Uploads()
        self._authenticator = Authenticator(settings)
        self.reconfigure(settings)

    def reconfigure(self, settings: EndpointSettings) -> None:
        self._settings = settings
        hosts, origins = settings.allowed_hosts, settings.allowed_origins
        if public := settings.public_url:
            hosts, origins = (*hosts, public.hostname), (*origins, public.origin)
        self._origins = Origins(hosts, origins)
        self._paths = Paths(public, settings.toolsets)
        self._address = str(public or PATH)
        self._authenticator = Authenticator(settings, self._authenticator)

    def admit(
        self, head: HttpRequest, size: int, response: HttpResponse, reply: Reply[None]
    ) -> None:
        """Reply once a request's body may be read, or once it has been refused."""
        self._scheduler.spawn(self._admit, head, size, response, reply)

    def handle(self, request: HttpRequest, response: HttpResponse) -> None:
        """See to it that the request gets a response, whatever goes wrong."""
        self._uploads.release(response.peer)  # If the request is taken, it counts for itself.
        try:
            self._check_origin(request, response)
            self._route(request, response)
        except HttpError as error:
            error.send(response)
        except KeysNeeded:
            self._scheduler.spawn(self._handle_with_keys, request, response)
        except LookUpNeeded as needed:
            self._scheduler.spawn(self._handle_with_session, needed.look_up, request, response)
        except Exception:  # One odd request must not cost the other clients their sessions.
            logger.exception("An HTTP request failed")
            response.abort()

    def disconnected(self, peer: HttpPeer) -> None:
        self._uploads.release(peer)
        self._mcp.disconnected(peer)

    def end_clients(self, is_chosen: Callable[[Principal], bool]) -> None:
        """End all that each principal that is chosen has open."""
        self._uploads.end(is_chosen)
        self._mcp.end_clients(is_chosen)

    async def _admit(
        self, head: HttpRequest, size: int, response: HttpResponse, reply: Reply[None]
    ) -> None:
        try:
            self._check_origin(head, response)
            if is_mcp(path := self._paths.local(head.path)):
                self._sender(await self._identify_with_keys(head, response, path), path)
                await self._uploads.reserve(response.peer, size)
            elif (sign_in := self._settings.sign_in) and sign_in.route_for(path):
                if size > sign_in.max_request_size:
                    raise HttpError(413, "This request is too large.")
            elif size > FREE_INPUT:
                raise HttpError(404, f"The MCP endpoint is at {self._address}.")
        except HttpError as error:
            error.send(response)
        except trio.Cancelled:
            send_busy(response)
            raise
        except Exception:  # One odd request must not cost the other clients their sessions.
            logger.exception("An HTTP request failed")
            response.abort()
        finally:
            reply.succeed(None)

    async def _identify_with_keys(
        self, head: HttpRequest, response: HttpResponse, path: str
    ) -> Principal:
        while True:
            try:
                return self._identify(head, response, path)
            except KeysNeeded:
                await self._authenticator.fetch_keys()

    async def _handle_with_keys(self, request: HttpRequest, response: HttpResponse) -> None:
        try:
            await self._authenticator.fetch_keys()
        except BaseException:  # The endpoint is stopping.
            send_busy(response)
            raise
        if not response.peer.gone:
            self.handle(request, response)

    async def _handle_with_session(
        self, look_up: LookUp, request: HttpRequest, response: HttpResponse
    ) -> None:
        try:
            await look_up(lambda: None if response.peer.gone else self.handle(request, response))
        except BaseException:  # The endpoint is stopping.
            send_busy(response)
            raise

    def _route(self, request: HttpRequest, response: HttpResponse) -> None:
        path = self._paths.local(request.path)
        # A probe is answered whatever its method, since HAProxy's is OPTIONS by default.
        if request.method == "OPTIONS" and path not in _PROBES:
            response.headers["allow"] = METHODS
            response.send(204)
        elif is_mcp(path):
            sender = self._sender(self._identify(request, response, path), path)
            self._mcp.handle(request, response, sender)
        elif path == "/healthz":
            response.send(200, b"ok\n", "text/plain")
        elif path == "/readyz":
            self._health.send_readiness(response)
        elif path == "/metrics":
            principal, toolset = self._sender(self._identify(request, response, PATH), PATH)
            self._health.send_metrics(response, self._views.at((principal.name, toolset)))
        elif (described := self._paths.described_at(path)) and (
            metadata := self._authenticator.metadata(_host(request), toolset_in(described))
        ):
            response.send(200, msgspec.json.encode(metadata))
        elif (sign_in := self._settings.sign_in) and (route := sign_in.route_for(path)):
            self._scheduler.spawn(sign_in.serve, route, request, response)
        else:
            raise HttpError(404, f"The MCP endpoint is at {self._address}.")

    def _sender(self, principal: Principal, path: str) -> HttpSender:
        """Find the toolset that a request is in. Raises HttpError."""
        settings, named = self._settings, toolset_in(path)
        bound, served = settings.bound_toolsets.get(principal.name), settings.http_toolset
        toolset = named or served or bound
        if bound and toolset != bound:
            raise HttpError(403, f"This token is for the toolset {bound} alone.")
        if served and toolset != served:
            raise HttpError(404, f"Only the toolset {served} is served here, at {self._address}.")
        if toolset and toolset not in settings.toolsets:
            raise HttpError(404, f"The config has no toolset named {toolset[:100]}.")
        return HttpSender(principal, toolset)

    def _check_origin(self, request: HttpRequest, response: HttpResponse) -> None:
        origin = request.headers.get("origin")
        if reason := self._origins.reason_to_refuse(_host(request), origin):
            # A balancer names us as it likes. All that a probe tells is whether we are up.
            is_probe = self._paths.local(request.path) in _PROBES
            if origin is not None or not is_probe:
                raise HttpError(403, reason)
        if origin is not None and self._origins.is_listed(origin):
            asked = request.headers.get("access-control-request-headers", "*")
            response.headers |= {
                "access-control-allow-origin": origin,
                "access-control-allow-methods": METHODS,
                "access-control-allow-headers": asked,
                "access-control-expose-headers": "mcp-session-id, www-authenticate",
                "vary": "origin",
            }

    def _identify(self, request: HttpRequest, response: HttpResponse, path: str) -> Principal:
        toolset = toolset_in(path)
        try:
            principal = self._authenticator.identify(request.headers, toolset)
        except AuthenticationFailed as failure:
            if failure.status == 401 or failure.error:
                challenge = self._authenticator.challenge(_host(request), toolset, failure.error)
                response.headers["www-authenticate"] = challenge
            raise HttpError(failure.status, str(failure)) from None
        except KeysUnavailable as outage:
            response.headers["retry-after"] = str(outage.retry_after)
            raise HttpError(503, errors.issuer_unavailable(outage.retry_after)) from None
        except StoreUnavailable as cause:
            raise HttpError(503, errors.store_unavailable(cause)) from None
        if not response.peer.charge_to(self._quotas.shares_of(principal)):
            response.keep_alive = False
        return principal


def _host(request: HttpRequest) -> str:
    return request.headers.get("host", _DEFAULT_HOST)
