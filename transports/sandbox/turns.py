"""The connections of one sandbox take turns, so that many hold up others no more than one does."""

import trio


class SandboxTurns:
    def __init__(self) -> None:
        self._lock = trio.Lock()

    async def take(self) -> None:
        """Lets one connection go on in each turn of the event loop."""
        async with self._lock:
            pass
