"""How long a client counts as there. A modern one on HTTP never says that it has left."""

from collections import OrderedDict
from collections.abc import Callable

import trio

from actors.permissions import ClientLifetime
from actors.principal import LOCAL
from transports.jsonrpc import read

from .request import ClientRequest


def client_name(exchange: ClientRequest) -> str:
    """As grants and the audit log know it. Without a token, we have only the client's word."""
    if (principal := exchange.client.principal) is not LOCAL:
        return str(principal)
    return f"local:{(read(exchange.client_context.info, 'name', str) or '')[:100]}"


class ClientLifetimes:
    def __init__(self) -> None:
        self._stateless: OrderedDict[tuple[str, str], tuple[ClientLifetime, float]] = (
            OrderedDict()
        )  # Stalest first.

    def of(self, exchange: ClientRequest) -> ClientLifetime:
        if exchange.client.lifetime:
            return exchange.client.lifetime
        name = exchange.client.principal.name, client_name(exchange)
        lifetime = self._stateless.pop(name)[0] if name in self._stateless else ClientLifetime()
        self._stateless[name] = lifetime, trio.current_time()
        return lifetime

    def end(self, revoked: Callable[[str], bool]) -> None:
        for name in [name for name in self._stateless if revoked(name[0])]:
            self._stateless.pop(name)[0].left.set()

    def expire(self, timeout: float, room: int) -> None:
        while self._stateless:
            name, (lifetime, seen_at) = next(iter(self._stateless.items()))
            if trio.current_time() - seen_at < timeout and len(self._stateless) <= room:
                return
            del self._stateless[name]
            lifetime.left.set()
