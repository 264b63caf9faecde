"""Concept labels (Eq. 2, 3 and 7) from counts or from one fixed vector per word."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from pydantic import Field

from gcbm_toolkit.core import contracts
from gcbm_toolkit.core.arrays import positions
from gcbm_toolkit.core.concepts import count_scores
from gcbm_toolkit.core.sentences import Corpus


class Count(contracts.Embedder):
    """log2(1 + count): a score that depends on the concept's own occurrences and nothing else."""

    counts_only = True

    def scores(self, corpus: Corpus) -> np.ndarray:
        return count_scores(corpus.concept_counts(), corpus.concepts)


class OneHot(contracts.Embedder):
    """The paper's plain GCBM: a concept's count over the norm of all counts at its level, unseen ones too."""

    def scores(self, corpus: Corpus) -> np.ndarray:
        scores = corpus.concept_counts()
        for level in corpus.levels:
            norms = np.sqrt(corpus.bags(level)[0].astype(np.float64).power(2).sum(axis=1))
            scores[:, corpus.places(level)] /= np.maximum(norms, 1)[:, None]
        return scores


class StaticEmbedder(contracts.Embedder):
    """The base for embedders with one vector per word. A subclass writes `word_vectors`."""

    class StaticOptions(contracts.Options):
        vocabulary: int = Field(4096, ge=1)

    Options: ClassVar[type] = StaticOptions

    @abstractmethod
    def word_vectors(self, corpus: Corpus, vocabulary: np.ndarray, seed: int) -> np.ndarray:
        """One row for each key in `vocabulary`."""

    def fit(self, corpus: Corpus, seed: int) -> None:
        vocabulary = corpus.vocabulary(self.options.vocabulary)
        vectors = np.asarray(self.word_vectors(corpus, vocabulary, seed), dtype=np.float32)
        self.state = {"vocabulary": vocabulary, "vectors": vectors}

    def scores(self, corpus: Corpus) -> np.ndarray:
        vocabulary, vectors = self.state["vocabulary"], self.state["vectors"].astype(np.float64)
        typical = np.square(vectors).sum(axis=1).mean()
        scores = np.zeros((len(corpus), len(corpus.concepts)))
        for level in corpus.levels:
            counts, keys = corpus.bags(level)
            rows = positions(vocabulary, keys)
            graph_vectors = counts[:, rows >= 0] @ vectors[rows[rows >= 0]]
            # A word with no vector is taken to be of typical length and at right angles to all others.
            unseen = typical * counts[:, rows < 0].astype(np.float64).power(2).sum(axis=1)
            concept_vectors = vectors[corpus.concept_sentence(level, vocabulary)]
            scores[:, corpus.places(level)] = cosines(graph_vectors, concept_vectors, unseen)
        return scores


def cosines(graphs: np.ndarray, concepts: np.ndarray, extra_square: np.ndarray | float = 0.0) -> np.ndarray:
    """Eq. 3 for every pair, and 0 where a vector is 0."""
    graph_norms = np.sqrt(np.square(graphs).sum(axis=1) + extra_square)
    return graphs @ concepts.T / np.maximum(np.outer(graph_norms, np.linalg.norm(concepts, axis=1)), 1e-12)
