"""The vector index, which holds one vector for each tool, and ranks by meaning and words."""

from functools import lru_cache
from typing import Final

import numpy as np
from numpy.typing import NDArray

from transports import storage

from .glossary_vectors import GlossaryVectors
from .messages import EmbedTool, RankTools, split_keys
from .model import EmbeddingModel, Floats, unit
from .texts import TEXTS_VERSION, query_texts, tool_texts
from .vector_cache import VectorCache

# Models differ in the cosine that they give texts with nothing in common, from 0 to 0.7. These
# measure it, so that the numbers below hold for any model.
_UNRELATED: Final = (
    "The river froze early that winter.",
    "Interest rates rose again.",
    "She plays the violin.",
    "Cells divide by mitosis.",
    "a red bicycle",
    "Boil the rice for ten minutes.",
    "The treaty was signed in 1648.",
    "goalkeeper",
)
# A query that is more like these than like any tool has no meaning to go by.
_NONSENSE: Final = (
    "vrtkq",
    "hgwoue pzlmc",
    "ndkfjeu",
    "oqpxl rbvyt cmwi",
    "tjzeuqnba",
    "ykcd wfoxgi",
    "eblrsm uvq",
    "gixnop dhta",
)
_MIN_SIMILARITY: Final = 0.18  # Of the closest tool.
_CLOSEST_JUDGED: Final = 50  # The closest is looked for among this many of the best.
_MIN_SHARE_OF_BEST: Final = 0.5  # Of each other tool.
_WORDS_WEIGHT: Final = 4.0
_TOOL_WORDS_WEIGHT: Final = 0.7  # Of those that the glossary gives for the query's phrases.


class VectorIndex:
    def __init__(self, model: EmbeddingModel, glossary: dict[str, str]) -> None:
        self._model = model
        self._cache = VectorCache(storage.digest(model.identity, TEXTS_VERSION, glossary))
        self._matrix: Floats = np.zeros((0, model.dimensions), np.float32)
        self._rows: dict[bytes, int] = {}
        self._rows_of = lru_cache(maxsize=8)(self._find_rows)
        self._free_rows: list[int] = []
        self._missing: set[bytes] = set()  # Those that the cache is known to lack.
        queries, documents = model.queries(_UNRELATED), model.documents(_UNRELATED)
        self._glossary = GlossaryVectors(
            glossary, model, self._cache, _mean_cosine_of_others(queries, documents)
        )
        as_tools = np.array([self._glossary.with_phrases(each) for each in documents])
        self._unrelated = _mean_cosine_of_others(queries, as_tools)
        self._nonsense = self._glossary.with_phrases(unit(model.documents(_NONSENSE).sum(axis=0)))

    def keep(self, keys: bytes) -> bytes:
        self._rows_of.cache_clear()
        wanted = set(split_keys(keys))
        self._free_rows += [self._rows.pop(key) for key in self._rows.keys() - wanted]
        if new := wanted - self._rows.keys() - self._missing:
            for key, vector in self._cache.load(new).items():
                self._put(key, vector)
        self._missing = wanted - self._rows.keys()
        return b"".join(self._missing)

    def add(self, tool: EmbedTool) -> None:
        # One by one, since a batch is padded to its longest text.
        texts = tool_texts(tool.server, tool.name, tool.body)
        vectors = np.concatenate([self._model.documents([text]) for text in texts])
        vector = self._glossary.with_phrases(unit(vectors.sum(axis=0))).astype("<f2").tobytes()
        self._rows_of.cache_clear()
        self._put(tool.key, vector)
        self._cache.store(tool.key, vector)

    def rank(self, request: RankTools) -> list[int]:
        rows = self._rows_of(request.keys)
        words = np.zeros(len(rows), np.float32)
        words[list(request.word_scores)] = list(request.word_scores.values())
        is_embedded = rows >= 0
        meanings = np.zeros_like(words)
        if is_embedded.any() and self._model.can_read(request.query):
            meanings[is_embedded] = self._similarities(request, rows[is_embedded])
        is_match = (words > 0) | (meanings > _MIN_SHARE_OF_BEST * meanings.max(initial=0))
        # Cubed, since one word in common is often chance, and all of them seldom are.
        scores = meanings + _WORDS_WEIGHT * words**3
        ranked = _best(np.where(is_match & is_embedded, scores, 0), request.limit)
        # A tool that has no vector yet keeps the rank that its words give it.
        for rank, place in enumerate(_best(words, request.limit)):
            if not is_embedded[place]:
                ranked.insert(rank, place)
        return ranked[: request.limit]

    def _find_rows(self, keys: bytes) -> NDArray[np.intp]:
        return np.array([self._rows.get(key, -1) for key in split_keys(keys)], np.intp)

    def _similarities(self, request: RankTools, rows: NDArray[np.intp]) -> Floats:
        """Return a number from 0 to 1 for each row. All are 0 if no tool is like the query."""
        # One batch, since each run of the model costs more than a short text in it does.
        vectors = self._model.queries(query_texts(request.query, request.tool_words))
        plain = unit(vectors[:2].sum(axis=0))
        worded = plain + _TOOL_WORDS_WEIGHT * vectors[2:].sum(axis=0)
        vector = unit(worded + self._glossary.towards_tool_words(plain))
        tools = self._scaled((self._matrix @ vector)[rows])
        # Any query is like some entries of the glossary, so this is judged without those.
        closest = self._scaled(self._matrix[rows[_best(tools, _CLOSEST_JUDGED)]] @ unit(worded))
        least = max(_MIN_SIMILARITY, float(self._scaled(self._nonsense @ plain)))
        return tools if closest.max(initial=0) >= least else np.zeros_like(tools)

    def _scaled(self, cosines: Floats) -> Floats:
        scaled: Floats = ((cosines - self._unrelated) / (1 - self._unrelated)).clip(0)
        return scaled

    def _put(self, key: bytes, vector: bytes) -> None:
        if not self._free_rows:
            size = len(self._matrix)
            self._matrix = np.pad(self._matrix, ((0, size // 4 + 64), (0, 0)))
            self._free_rows = list(range(size, len(self._matrix)))
        row = self._rows[key] = self._free_rows.pop()
        self._matrix[row] = np.frombuffer(vector, "<f2")


def _mean_cosine_of_others(queries: Floats, documents: Floats) -> float:
    return float((queries @ documents.T)[~np.eye(len(queries), dtype=bool)].mean())


def _best(scores: Floats, limit: int) -> list[int]:
    """Return the places of the highest scores above 0. Of equal ones, the first comes first."""
    if len(scores) > limit:
        scores = np.where(scores >= np.partition(scores, -limit)[-limit], scores, 0)
    places = np.flatnonzero(scores > 0)
    best: list[int] = places[np.argsort(-scores[places], kind="stable")][:limit].tolist()
    return best
