"""The offers that `initialize` makes to a legacy server, from the richest to the plainest.

A server should ignore capabilities that it does not know, and answer a newer revision with its
own. Some refuse instead, so each refusal leads to the next offer.
"""

from collections.abc import Collection, Mapping
from typing import Final, NamedTuple

from transports.jsonrpc import RpcError
from transports.protocol import LATEST_LEGACY_VERSION

# Each is a revision, and the capabilities that are kept, without their members.
_PLAINER: Final = (
    (LATEST_LEGACY_VERSION, ("roots", "sampling", "elicitation")),
    (LATEST_LEGACY_VERSION, ("roots",)),
    ("2025-06-18", ("roots", "sampling", "elicitation")),
    ("2025-03-26", ("roots", "sampling")),
    ("2024-11-05", ("roots", "sampling")),
)


class Offer(NamedTuple):
    version: str
    capabilities: Mapping[str, object]


class Offers:
    """The offers of one attempt, which may take more than one link."""

    def __init__(self, capabilities: Mapping[str, object], step: int) -> None:
        """`step` is the index of the offer to begin with."""
        self._offers = [Offer(LATEST_LEGACY_VERSION, capabilities)] + [
            Offer(version, {name: {} for name in kept if name in capabilities})
            for version, kept in _PLAINER
        ]
        self.step = self._first_step = step
        self._accepted: int | None = None  # Set when the first offer is made once more.
        self.has_stepped_down = False
        self.first_refusal: RpcError | None = None

    @property
    def current(self) -> Offer:
        return self._offers[self.step]

    def step_down(self, supported: Collection[object] = ()) -> bool:
        """Move to the next offer, among the `supported` revisions if the server has named any."""
        if self._accepted is not None and self.step < self._accepted:
            self.step = self._accepted
            return True
        for step, offer in enumerate(self._offers):
            is_possible = not supported or offer.version in supported
            if step > self.step and is_possible and offer != self.current:
                self.step, self.has_stepped_down = step, True
                return True
        return False

    def step_back(self) -> bool:
        """After a plainer offer was accepted, return once to the first. Its refusal may be over."""
        if self._accepted is not None or not self.has_stepped_down:
            return False
        self._accepted, self.step = self.step, self._first_step
        return True
