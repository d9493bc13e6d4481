"""The search index, which finds tools by their words with BM25."""

import heapq
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from typing import Any, Final

import msgspec
import snowballstemmer

from transports.protocol import SEARCH_HINT

from .entries import Entry
from .glossary import GLOSSARY

_K1, _B = 1.2, 0.75
_NAME_WEIGHT: Final = 3
_HINT_WEIGHT: Final = 2
_STOP_WEIGHT: Final = 0.5
_GLOSSARY_WEIGHT: Final = 0.7
_EXACT_NAME: Final = 100.0
_MAX_QUERY_TERMS: Final = 48
_MAX_WORD: Final = 40
# With this many candidates from rarer words, a commoner word only reorders them.
_ENOUGH_CANDIDATES: Final = 500

# Chinese and Japanese put no spaces between words, and Korean fuses them with particles.
_UNSPACED: Final = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_RUN = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


@lru_cache(maxsize=50_000)
def _stems(word: str) -> tuple[str, ...]:
    """Stem a word and its parts, so that both "github" and "hub" find GitHub."""
    spellings = dict.fromkeys(each.casefold() for each in [word, *_CAMEL.split(word)])
    return tuple(snowballstemmer.stemmer("english").stemWords(spellings))


def _terms(text: object) -> Iterator[str]:
    if isinstance(text, str):
        for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text)):
            if word:
                yield from _stems(word[:_MAX_WORD])
            else:
                yield from unspaced
                yield from (unspaced[n : n + 2] for n in range(len(unspaced) - 1))


# Alone, these make no match, unless the query has no other words.
_STOP_TERMS: Final = frozenset(
    _terms(
        "a an the this that these those and or but if so than of to in on at by for from with as "
        "into about i me my we us our you your he she it its they them their am is are was were be "
        "been do does did has have had can could will would should what which who how there please"
    )
)


def _glossary_by_phrase() -> dict[tuple[str, ...], list[str]]:
    table: dict[tuple[str, ...], list[str]] = {}
    for tool_words, phrases in GLOSSARY.items():
        for phrase in phrases.split(","):
            table.setdefault(tuple(_terms(phrase)), []).append(tool_words)
    return table


_BY_PHRASE: Final = _glossary_by_phrase()
_LONGEST_PHRASE: Final = max(map(len, _BY_PHRASE))


def _count(entry: Entry) -> Counter[str]:
    tool: dict[str, Any] = msgspec.json.decode(entry.body)
    hints = [v for k, v in tool.get("_meta", {}).items() if k.rpartition("/")[2] == SEARCH_HINT]
    texts = [
        *[entry.name] * _NAME_WEIGHT,
        *hints * _HINT_WEIGHT,
        entry.server,
        tool.get("title") or tool.get("annotations", {}).get("title"),
        tool.get("description"),
        *tool["inputSchema"].get("properties", ()),
    ]
    return Counter(term for text in texts for term in _terms(text))


class _WordCounts:
    """How often each of some tools has each term."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.times: dict[str, dict[int, int]] = {}
        self.named: dict[str, list[int]] = {}
        self.lengths: list[int] = []
        for number, entry in enumerate(entries):
            self.lengths.append((count := _count(entry)).total())
            for term, times in count.items():
                self.times.setdefault(term, {})[number] = times
            for name in {entry.exposed.casefold(), entry.name.casefold()}:
                self.named.setdefault(name, []).append(number)


class SearchIndex:
    """An index of some tools. It is slow to build, so do that in a thread."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._set(entries, [_WordCounts(entries)])

    @classmethod
    def joined(cls, indexes: Sequence["SearchIndex"]) -> "SearchIndex":
        """Return the index of all their tools, in order. This is quick."""
        whole = cls(())
        entries = [entry for index in indexes for entry in index.entries]
        whole._set(entries, [counts for index in indexes for _, counts in index._parts])
        return whole

    def _set(self, entries: Sequence[Entry], parts: list[_WordCounts]) -> None:
        self.entries = entries
        starts = accumulate((len(each.lengths) for each in parts), initial=0)
        self._parts = list(zip(starts, parts, strict=False))
        lengths = [length for each in parts for length in each.lengths]
        average = sum(lengths) / max(len(lengths), 1) or 1
        self._damping = [_K1 * (1 - _B + _B * length / average) for length in lengths]

    def search(self, query: str, limit: int) -> list[Entry]:
        scores = self.scores(query, self.tool_words(query))
        return [self.entries[n] for n in heapq.nlargest(limit, scores, key=scores.__getitem__)]

    @staticmethod
    def tool_words(query: str) -> list[str]:
        """Return the glossary's keys for a query's phrases. The longest phrase at a place wins."""
        terms = tuple(islice(_terms(query), _MAX_QUERY_TERMS))
        found: list[str] = []
        while terms:
            lengths = range(_LONGEST_PHRASE, 0, -1)
            length = next((n for n in lengths if terms[:n] in _BY_PHRASE), 1)
            found += _BY_PHRASE.get(terms[:length], ())
            terms = terms[length:]
        return list(dict.fromkeys(found))

    def scores(self, query: str, tool_words: Sequence[str] = ()) -> dict[int, float]:
        """Score the tools that match, by their places in `entries`.

        1 would be for every word of the query, many times over. A tool's very name gets far more.
        """
        name = query.strip().casefold()
        named = (start + n for start, part in self._parts for n in part.named.get(name, ()))
        scores = dict.fromkeys(named, _EXACT_NAME)
        terms = list(dict.fromkeys(_terms(query)))[:_MAX_QUERY_TERMS]
        minor = _STOP_TERMS if not _STOP_TERMS.issuperset(terms) else frozenset()
        shares = dict.fromkeys(_terms(" ".join(tool_words)), _GLOSSARY_WEIGHT)
        shares |= {term: _STOP_WEIGHT if term in minor else 1 for term in terms}
        postings = {
            term: [(start, part.times[term]) for start, part in self._parts if term in part.times]
            for term in shares
        }
        found = {term: sum(len(times) for _, times in each) for term, each in postings.items()}
        weights = {
            term: math.log(1 + (len(self.entries) - count + 0.5) / (count + 0.5)) * shares[term]
            for term, count in found.items()
        }
        total, damping = sum(weights.values()), self._damping
        for term in sorted(shares, key=lambda term: (term in minor, found[term])):
            only_reorders = term in minor or min(len(scores), found[term]) >= _ENOUGH_CANDIDATES
            weight = weights[term] / total
            for start, times_by_number in postings[term]:
                for number, times in times_by_number.items():
                    if (place := start + number) in scores or not only_reorders:
                        gain = weight * times / (times + damping[place])
                        scores[place] = scores.get(place, 0.0) + gain
        return scores
