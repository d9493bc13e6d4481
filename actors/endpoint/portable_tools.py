"""Portable tools: listings whose schemas model APIs take, and the warning for those they do not.

The catalog keeps each tool as its server gave it. Only what a client is shown is rewritten.
"""

import logging
from collections.abc import Iterable
from typing import Final
from weakref import WeakKeyDictionary, WeakSet

import trio

from actors.catalog import Entry, Kind, Listing, Section

logger = logging.getLogger(__name__)

_BYTES_PER_TURN: Final = 10_000
_MAX_WARNINGS_AT_ONCE: Final = 10  # For each server.
_MAX_WARNED: Final = 10_000
_REMEDY: Final = 'To have such schemas rewritten, set endpoint.schemas = "portable".'


class PortableTools:
    """The tools of one view, with portable schemas. A list that has not changed is kept."""

    def __init__(self) -> None:
        self._sections: WeakKeyDictionary[Section, Section] = WeakKeyDictionary()
        self._latest: tuple[Listing, Listing] | None = None
        self._rewriting = trio.Lock()

    def has(self, listing: Listing) -> bool:
        return self._latest is not None and self._latest[0] is listing

    async def prepare(self, listing: Listing) -> None:
        """Rewrite the tools that are new, a few each turn, so that `of` is quick."""
        async with self._rewriting:
            for section in listing.sections.values():
                if section not in self._sections:
                    tools = tuple(await made_portable(section.entries))
                    self._sections[section] = Section(Kind.TOOLS, tools)

    def of(self, listing: Listing) -> Listing:
        if self._latest is None or self._latest[0] is not listing:
            self._latest = listing, listing.filtered(lambda _, section: self._section(section))
        return self._latest[1]

    def _section(self, section: Section) -> Section:
        if section not in self._sections:
            tools = tuple(tool.made_portable() for tool in section.entries)
            self._sections[section] = Section(Kind.TOOLS, tools)
        return self._sections[section]


async def made_portable(tools: Iterable[Entry]) -> list[Entry]:
    """Let other tasks run every few tools."""
    done, work = [], 0
    for tool in tools:
        await tool.prepare_portable()
        done.append(tool.made_portable())
        if (work := work + len(tool.body)) > _BYTES_PER_TURN:
            work = 0
            await trio.lowlevel.checkpoint()
    return done


class PortabilityWarnings:
    """Warns of each tool once, when a client is first shown it with its original schema."""

    def __init__(self) -> None:
        self._checked: WeakSet[Listing] = WeakSet()
        self._warned: set[tuple[str, str]] = set()

    def check(self, listing: Listing) -> None:
        if listing in self._checked or len(self._warned) >= _MAX_WARNED:
            return
        self._checked.add(listing)
        for server, section in listing.sections.items():
            new = [
                each for each in section.unportable if (server, each.exposed) not in self._warned
            ]
            self._warned.update((server, tool.exposed) for tool in new)
            for tool in new[:_MAX_WARNINGS_AT_ONCE]:
                logger.warning(
                    "%s: a model's API may refuse every request that offers %s, because its "
                    "inputSchema has %s. %s",
                    *(server, tool.exposed, tool.unportable, _REMEDY),
                )
            if more := new[_MAX_WARNINGS_AT_ONCE:]:
                logger.warning("%s: and likewise %d more tools", server, len(more))
