"""Graphs as sentences of concept words, for embedders."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gcbm_toolkit.core.arrays import offsets_of, positions
from gcbm_toolkit.core.concepts import Concept, ConceptTable, keys_of


@dataclass(frozen=True, eq=False)
class Corpus:
    """One sentence per graph and level: its occurrences in key order, which no node order affects."""

    table: ConceptTable
    concepts: list[Concept]
    # Keys to readable descriptions. Only available while fitting.
    describe: Callable[[np.ndarray], list[str]] | None = None

    def __len__(self) -> int:
        return int(self.table.counts.shape[0])

    @property
    def concept_keys(self) -> np.ndarray:
        return keys_of(self.concepts)

    @property
    def levels(self) -> list[int]:
        return sorted({concept.level for concept in self.concepts})

    def places(self, level: int) -> np.ndarray:
        """The positions in `concepts` of those at a level, in key order."""
        places = np.flatnonzero([concept.level == level for concept in self.concepts])
        return places[np.argsort(self.concept_keys[places], kind="stable")]

    def bags(self, level: int) -> tuple[sparse.csr_array, np.ndarray]:
        """The counts of a level's words in each graph, and the words' keys."""
        columns = np.flatnonzero(self.table.levels == level)
        counts = self.table.counts[:, columns]
        counts.sort_indices()
        return counts, self.table.keys[columns]

    def concept_counts(self) -> np.ndarray:
        columns = positions(self.table.keys, self.concept_keys)
        counts = np.zeros((len(self), len(columns)))
        counts[:, columns >= 0] = self.table.counts[:, columns[columns >= 0]].toarray()
        return counts

    def vocabulary(self, most: int) -> np.ndarray:
        """The sorted keys of the concepts and of the `most` words found in the most graphs (two at least)."""
        support = np.where(np.isin(self.table.levels, self.levels), self.table.support(), 0)
        common = np.argsort(-support, kind="stable")[:most]
        return np.union1d(self.table.keys[common[support[common] > 1]], self.concept_keys)

    def sentences(self, level: int, vocabulary: np.ndarray) -> list[np.ndarray]:
        """Each graph's words as positions in `vocabulary`; -1 is a word outside it."""
        counts, keys = self.bags(level)
        words = np.repeat(positions(vocabulary, keys)[counts.indices], counts.data)
        return np.split(words, offsets_of(counts.data)[counts.indptr[1:-1]])

    def concept_sentence(self, level: int, vocabulary: np.ndarray) -> np.ndarray:
        return positions(vocabulary, self.concept_keys[self.places(level)])

    def all_sentences(self, vocabulary: np.ndarray) -> list[np.ndarray]:
        """The training text of Algorithm 1: every graph's sentences and each level's concept sentence."""
        return [
            sentence
            for level in self.levels
            for sentence in (*self.sentences(level, vocabulary), self.concept_sentence(level, vocabulary))
            if len(sentence)
        ]
