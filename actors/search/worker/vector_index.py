"""The vector index, which holds one vector for each tool, and ranks by meaning and words."""

from functools import lru_cache
from typing import Final

import numpy as np
from numpy.typing import NDArray

from transports import storage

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
_MIN_SIMILARITY: Final = 0.17  # Of the closest tool.
_MIN_SHARE_OF_BEST: Final = 0.5  # Of each other tool.
_WORDS_WEIGHT: Final = 4.0


class VectorIndex:
    def __init__(self, model: EmbeddingModel) -> None:
        self._model = model
        self._cache = VectorCache(storage.digest(model.identity, TEXTS_VERSION))
        self._matrix: Floats = np.zeros((0, model.dimensions), np.float32)
        self._rows: dict[bytes, int] = {}
        self._rows_of = lru_cache(maxsize=8)(self._find_rows)
        self._free_rows: list[int] = []
        self._missing: set[bytes] = set()  # Those that the cache is known to lack.
        cosines = model.queries(_UNRELATED) @ model.documents(_UNRELATED).T
        self._unrelated = float(cosines[~np.eye(len(cosines), dtype=bool)].mean())
        self._nonsense = unit(model.documents(_NONSENSE).sum(axis=0))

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
        vector = unit(vectors.sum(axis=0)).astype("<f2").tobytes()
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
            meanings[is_embedded] = self._similarities(request.query, rows[is_embedded])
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

    def _similarities(self, query: str, rows: NDArray[np.intp]) -> Floats:
        """Return a number from 0 to 1 for each row. All are 0 if no tool is like the query."""
        vector = unit(self._model.queries(query_texts(query)).sum(axis=0))
        cosines = np.append((self._matrix @ vector)[rows], self._nonsense @ vector)
        scaled: Floats = ((cosines - self._unrelated) / (1 - self._unrelated)).clip(0)
        tools, nonsense = scaled[:-1], scaled[-1]
        return tools if tools.max() >= max(_MIN_SIMILARITY, nonsense) else np.zeros_like(tools)

    def _put(self, key: bytes, vector: bytes) -> None:
        if not self._free_rows:
            size = len(self._matrix)
            self._matrix = np.pad(self._matrix, ((0, size // 4 + 64), (0, 0)))
            self._free_rows = list(range(size, len(self._matrix)))
        row = self._rows[key] = self._free_rows.pop()
        self._matrix[row] = np.frombuffer(vector, "<f2")


def _best(scores: Floats, limit: int) -> list[int]:
    """Return the places of the highest scores above 0. Of equal ones, the first comes first."""
    if len(scores) > limit:
        scores = np.where(scores >= np.partition(scores, -limit)[-limit], scores, 0)
    places = np.flatnonzero(scores > 0)
    best: list[int] = places[np.argsort(-scores[places], kind="stable")][:limit].tolist()
    return best
