"""How long things are kept for a client. A modern one on HTTP never says that it has left."""

from collections import OrderedDict
from collections.abc import Callable

import trio

from actors.permissions import ClientLifetime
from actors.principal import LOCAL
from transports.jsonrpc import read

from .request import ClientRequest


def client_name(request: ClientRequest) -> str:
    """Return the name for grants and the audit log. Without a token, it is the client's word."""
    if (principal := request.client.principal) is not LOCAL:
        return str(principal)
    return f"local:{(read(request.client_context.info, 'name', str) or '')[:100]}"


class ClientLifetimes:
    def __init__(self) -> None:
        # By principal and client name, with the time of the last request. Longest idle first.
        self._stateless: OrderedDict[tuple[str, str], tuple[ClientLifetime, float]] = OrderedDict()

    def of(self, request: ClientRequest) -> ClientLifetime:
        if request.client.lifetime:
            return request.client.lifetime
        key = request.client.principal.name, client_name(request)
        lifetime = self._stateless.pop(key)[0] if key in self._stateless else ClientLifetime()
        self._stateless[key] = lifetime, trio.current_time()
        return lifetime

    def end(self, is_chosen: Callable[[str], bool]) -> None:
        """End those whose principal's name is chosen."""
        for key in [key for key in self._stateless if is_chosen(key[0])]:
            self._stateless.pop(key)[0].left.set()

    def expire(self, timeout: float, room: int) -> None:
        while self._stateless:
            key, (lifetime, seen_at) = next(iter(self._stateless.items()))
            if trio.current_time() - seen_at < timeout and len(self._stateless) <= room:
                return
            del self._stateless[key]
            lifetime.left.set()
