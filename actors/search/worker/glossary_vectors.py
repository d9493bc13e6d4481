"""The glossary as vectors, which bring queries in everyday words and tools closer together.

Entries are chosen by meaning, so a word that the glossary lacks gains from those like it.
"""

from collections.abc import Callable, Collection
from typing import Final

import numpy as np

from .model import EmbeddingModel, Floats, unit
from .vector_cache import VectorCache

# Stored vectors depend on these. Raise TEXTS_VERSION when one changes.
_GLOSSARY_WEIGHT: Final = 0.35
_SIMILARITY_STEP: Final = 0.05  # An entry that is this much less similar counts e times less.


class GlossaryVectors:
    def __init__(
        self, glossary: dict[str, str], model: EmbeddingModel, cache: VectorCache, unrelated: float
    ) -> None:
        self._tool_words = _cached(cache, b"tool words", model.documents, glossary.keys())
        self._phrases = _cached(cache, b"everyday phrases", model.queries, glossary.values())
        self._step = _SIMILARITY_STEP * (1 - unrelated)

    def towards_tool_words(self, query: Floats) -> Floats:
        """Return what to add to a query: the tool words for the phrases that it is like."""
        return self._blend(self._tool_words, self._phrases @ query)

    def with_phrases(self, tool: Floats) -> Floats:
        """Move a tool towards the phrases for the tool words that it is like."""
        return unit(tool + self._blend(self._phrases, self._tool_words @ tool))

    def _blend(self, vectors: Floats, cosines: Floats) -> Floats:
        return _GLOSSARY_WEIGHT * unit(np.exp((cosines - cosines.max()) / self._step) @ vectors)


def _cached(
    cache: VectorCache, key: bytes, embed: Callable[[list[str]], Floats], texts: Collection[str]
) -> Floats:
    if (vectors := cache.load([key]).get(key)) is None:
        vectors = b"".join(embed([text]).astype("<f2").tobytes() for text in texts)
        cache.store(key, vectors)
    return np.frombuffer(vectors, "<f2").reshape(len(texts), -1).astype(np.float32)
