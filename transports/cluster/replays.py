"""The check that no message is taken twice, even if someone publishes a copy of it."""

from typing import Final

import attrs

# Messages from different tasks may overtake each other, by at most this many.
WINDOW: Final = 1 << 14
_WHOLE_WINDOW: Final = (1 << WINDOW) - 1
# A message that is older is dropped. This allows for clocks that differ.
MAX_AGE: Final = 30.0


@attrs.define
class _Seen:
    highest: int
    below: int  # Bit n says whether the number `highest - n` has come.
    at: float


class ReplayWindows:
    """Each sender numbers its messages. It is forgotten once all that it has sent is too old."""

    def __init__(self) -> None:
        self._by_sender: dict[str, _Seen] = {}

    def is_new(self, sender: str, number: int, now: float) -> bool:
        if (seen := self._by_sender.get(sender)) is None:
            kept = self._by_sender.items()
            self._by_sender = {name: each for name, each in kept if now - each.at <= 2 * MAX_AGE}
            seen = self._by_sender[sender] = _Seen(number, 0, now)
        if number > seen.highest:
            seen.below = (seen.below << min(number - seen.highest, WINDOW)) & _WHOLE_WINDOW
            seen.highest = number
        distance = seen.highest - number
        if distance >= WINDOW or seen.below >> distance & 1:
            return False
        seen.below |= 1 << distance
        seen.at = now
        return True
