"""The dispatcher, which admits each request and hands it to the handler of its method."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Final, TypeAlias

from actors import errors
from transports.jsonrpc import (
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    Failure,
    Request,
    RpcError,
    pack,
    read,
    without,
)
from transports.protocol import TARGET_KEYS, Era

from . import own_tools
from .active_requests import ActiveRequests, Waiting
from .input_requests import InputRequests
from .recent_calls.history import CallHistory
from .request import ClientRequest
from .spans import RequestTracer

if TYPE_CHECKING:
    from .replicas.homes import Homes, PassOn

# These are answered at once, and a client that has no room left needs them most.
NEEDING_NO_ROOM: Final = "ping", "tasks/cancel", "tasks/update"
_OWN_TOOLS: Final = own_tools.SEARCH, own_tools.CALL, own_tools.READ, own_tools.SCRIPT

# A handler sees to it that the request is answered, or raises RpcError.
MethodHandler: TypeAlias = Callable[[ClientRequest], Waiting | None]
MethodTable: TypeAlias = Mapping[Era, Mapping[str, MethodHandler]]
MethodTables: TypeAlias = Mapping[str | None, MethodTable]  # For each toolset, and for none.


class Dispatcher:
    def __init__(
        self,
        requests: ActiveRequests,
        input_requests: InputRequests,
        history: CallHistory,
        homes: "Homes | None",
        handlers: MethodTables,
    ) -> None:
        self.homes = homes
        self._requests = requests
        self._input_requests = input_requests
        self._history = history
        self.handlers = handlers
        self.tracer: RequestTracer | None = None
        self.draining = False  # Whether the runtime is stopping.

    def begin(self, request: ClientRequest) -> None:
        if self.tracer:
            self._start_span(self.tracer, request)
        if request.id in request.client.requests:
            error = RpcError(INVALID_REQUEST, "A request with this id is still in progress.")
            if request.span:
                request.span.end(error)
            return request.responder.finish(Failure(request.id, error))
        request.client.requests[request.id] = request
        if self.draining and self._is_refused_while_draining(request):
            return request.answer(errors.busy("The runtime is stopping, and"))
        self.run(request)

    def run(self, request: ClientRequest) -> None:
        """A script's calls come in here, since a drain lets the script finish."""
        self._requests.run(request, self._dispatch, request)

    def _is_refused_while_draining(self, request: ClientRequest) -> bool:
        if self.homes and request.headers is not None:
            return False  # A balancer would not send the call to another replica.
        return request.method in TARGET_KEYS and "requestState" not in request.params

    def _start_span(self, tracer: RequestTracer, request: ClientRequest) -> None:
        context = request.client_context
        # Callers must not make up span names.
        method = request.method if request.method in self.handlers[None][context.era] else "_OTHER"
        message = Request(request.id, method, request.params)
        request.span = span = tracer.start(
            message, request.meta, request.headers, context.version, request.client.principal
        )
        if method == "tools/call" and (name := read(request.params, "name", str)) in _OWN_TOOLS:
            span.set_target(str(name))

    def _dispatch(self, request: ClientRequest) -> Waiting | None:
        era, toolset = request.client_context.era, request.client.toolset
        # A client that keeps its session is served again when its toolset comes back.
        if (table := self.handlers.get(None if request.method == "ping" else toolset)) is None:
            raise RpcError(INVALID_REQUEST, f"The toolset {toolset} is no longer in the config.")
        if not (handler := table[era].get(request.method)):
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {request.method[:100]}")
        if self.homes and (pass_on := self.homes.plan(request)):
            self._admit(request)
            return self._pass_on(pass_on, handler, request)
        if self._resumes(request):
            return None  # It has its room already.
        self._admit(request)
        return handler(request)

    async def _pass_on(
        self, pass_on: "PassOn", handler: MethodHandler, request: ClientRequest
    ) -> None:
        if await pass_on() or request.status.has_ended:
            return
        if self._resumes(request):
            return
        if waiting := handler(request):
            await waiting

    def _resumes(self, request: ClientRequest) -> bool:
        """Open a retry's state. Return whether a parked request has taken the retry's place."""
        if "requestState" not in request.params or request.method not in TARGET_KEYS:
            return False
        # Only a state that we sealed is passed on, and only the server's own part of it.
        of_server = None
        is_modern = request.client_context.era is Era.MODERN
        if is_modern and read(request.params, "requestState", object) is not None:
            state = self._input_requests.sealer.open(request)
            if state.parked:
                self._input_requests.resume(state.parked, request)
                return True
            of_server = state.of_server
        without_ours = without(request.params, "requestState")
        request.params = without_ours | pack({"requestState": of_server})
        return False

    def _admit(self, request: ClientRequest) -> None:
        if request.method not in NEEDING_NO_ROOM:
            try:
                self._requests.admit(request)
            except RpcError:
                self._history.refused(request)
                raise
