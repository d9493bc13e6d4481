"""The memory that a message holds while it is being read, and the reader's wait for more.

A peer's readers wait once its share is used up. One of them always goes on, since otherwise
several half-read messages could wait for each other for ever.
"""

from typing import Final

import trio

from .decoder import MAX_MESSAGE_SIZE
from .descriptors import BULK_SIZE, RECEIVE_SIZE
from .quota import Share

# However much room there is, as a peer may never finish what it has begun.
MAX_PER_PEER: Final = 2 * MAX_MESSAGE_SIZE
_SMALL: Final = RECEIVE_SIZE // 2
_POLL: Final = 0.25


class PartialMessage:
    def __init__(self, memory: Share | None) -> None:
        self._memory = memory
        self._overdrawn = False
        self.charged = 0

    async def resize(self, size: int) -> None:
        """Counts what the reader now holds, and waits until it may read on."""
        if not (memory := self._memory):
            return
        wanted = size if size <= _SMALL else size + min(2 * size, BULK_SIZE)  # And the next read.
        if wanted < self.charged:
            self.release()
        while size > _SMALL and not (self._overdrawn or self._has_room(memory, wanted)):
            self._charge(max(size, self.charged))
            with trio.move_on_after(_POLL):
                await memory.overdraft.acquire()
                self._overdrawn = True
        self._charge(wanted)

    def release(self) -> None:
        self._charge(0)
        if self._overdrawn and self._memory:
            self._overdrawn = False
            self._memory.overdraft.release()

    def _charge(self, size: int) -> None:
        if self._memory:
            self._memory.add(size - self.charged)
            self.charged = size

    def _has_room(self, memory: Share, wanted: int) -> bool:
        # Messages of a usual size go on beside big ones that have stopped halfway.
        most = MAX_PER_PEER if wanted > 2 * BULK_SIZE else MAX_PER_PEER + 2 * MAX_MESSAGE_SIZE
        amount = wanted - self.charged
        return memory.held + amount <= most and memory.has_room(amount)
