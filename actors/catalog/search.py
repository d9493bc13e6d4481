"""The search index, which finds tools by their words with BM25."""

import heapq
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Final

import msgspec
import snowballstemmer

from transports.protocol import SEARCH_HINT

from .entries import Entry

_K1, _B = 1.2, 0.75
_NAME_WEIGHT: Final = 3
_HINT_WEIGHT: Final = 2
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


class SearchIndex:
    """An index of some tools. It is slow to build, so do that in a thread."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._weights: dict[str, dict[int, float]] = {}
        self._named: dict[str, list[int]] = {}
        counts = list(map(_count, entries))
        average = sum(each.total() for each in counts) / max(len(counts), 1) or 1
        for number, (entry, count) in enumerate(zip(entries, counts, strict=True)):
            damping = _K1 * (1 - _B + _B * count.total() / average)
            for term, times in count.items():
                self._weights.setdefault(term, {})[number] = times * (_K1 + 1) / (times + damping)
            for name in {entry.exposed.casefold(), entry.name.casefold()}:
                self._named.setdefault(name, []).append(number)

    def search(self, query: str, limit: int) -> list[Entry]:
        terms = list(dict.fromkeys(_terms(query[:2000])))[:_MAX_QUERY_TERMS]
        scores = dict.fromkeys(self._named.get(query.strip().casefold(), ()), 1000.0)
        for weights in sorted((self._weights[t] for t in terms if t in self._weights), key=len):
            rarity = math.log(1 + (len(self._entries) - len(weights) + 0.5) / (len(weights) + 0.5))
            common = min(len(scores), len(weights)) >= _ENOUGH_CANDIDATES
            for number in weights.keys() & scores.keys() if common else weights:
                scores[number] = scores.get(number, 0.0) + rarity * weights[number]
        return [self._entries[n] for n in heapq.nlargest(limit, scores, key=scores.__getitem__)]
