"""Former names: those that tools would have if no override renamed any. Rules go by these.

A new name can change another server's tool too, by taking the name that it wants or by freeing it.
"""

from collections.abc import Container, Iterable

import attrs

from .entries import Entry
from .section import Section
from .servers import CatalogServer


class FormerNames:
    """Follows one merge of the servers' lists. With no renamed tool it does nothing."""

    def __init__(self, names: Container[str], earlier: Iterable[Section] = ()) -> None:
        """`names` are those that the merge has given so far."""
        self._names = names
        self._former: set[str] = set()
        self._in_their_place: set[str] = set()
        for section in earlier:
            self._note(section.renamed)

    def added_to(self, named: Section, listed: Section, server: CatalogServer) -> Section:
        """`named` is `listed` without its clashes, and its names are yet to be given."""
        changed = self._former, self._in_their_place
        if not listed.renamed and all(listed.routes.keys().isdisjoint(each) for each in changed):
            return named
        entries = []
        for entry, as_listed in zip(named.entries, listed.entries, strict=True):
            name, clashes = as_listed.former or as_listed.exposed, 0
            while self._would_be_taken(name):
                clashes += 1
                name = server.expose(named.kind, entry.original, clashes)
            former = name if entry.new_name or name != entry.exposed else None
            entries.append(entry if former == entry.former else attrs.evolve(entry, former=former))
        if tuple(entries) != named.entries:
            named = Section(named.kind, tuple(entries))
        self._note(named.renamed)
        return named

    def _would_be_taken(self, name: str) -> bool:
        return name in self._former or (name in self._names and name not in self._in_their_place)

    def _note(self, renamed: Iterable[Entry]) -> None:
        for entry in renamed:
            self._former.add(entry.former or entry.exposed)
            self._in_their_place.add(entry.exposed)
