"""Chosen concepts, and the sparse table of counts that they are chosen from."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from gcbm_toolkit.core.occurrences import Pattern


@dataclass(frozen=True)
class Concept:
    """A substructure, counted in full or (with `at_least`) reduced to yes or no."""

    key: int
    family: str
    level: int
    at_least: int = 0
    # The number of training graphs in which it holds, and of other concepts with the very same counts.
    support: int = 0
    twins: int = 0
    # The support by class index, written as text.
    support_by_class: dict[str, int] = field(default_factory=dict, hash=False)
    # Its information gain on the training graphs, in bits.
    gain: float = 0.0
    description: str = ""
    smarts: str | None = None
    example: Pattern | None = None

    @property
    def signature(self) -> str:
        """The same for this concept in every fold and model."""
        return f"{self.key:016x}" + (f">={self.at_least}" if self.at_least else "")

    def to_json(self) -> dict[str, Any]:
        # JSON readers elsewhere would round a 64-bit number.
        return {**asdict(self), "key": f"{self.key:016x}"}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Concept":
        example = saved["example"]
        pattern = example and Pattern(**{**example, "edges": [tuple(edge) for edge in example["edges"]]})
        return cls(**{**saved, "key": int(saved["key"], 16), "example": pattern})


def keys_of(concepts: list[Concept]) -> np.ndarray:
    return np.array([concept.key for concept in concepts], dtype=np.uint64)


@dataclass(frozen=True, eq=False)
class ConceptTable:
    """How often each key occurs in each graph. Columns are in key order."""

    counts: sparse.csr_array
    keys: np.ndarray
    family_codes: np.ndarray
    families: tuple[str, ...]
    family_levels: np.ndarray
    family_complexities: np.ndarray

    @property
    def levels(self) -> np.ndarray:
        return self.family_levels[self.family_codes]

    def support(self) -> np.ndarray:
        return np.bincount(self.counts.indices, minlength=len(self.keys))

    def rows(self, rows: np.ndarray) -> "ConceptTable":
        """The table of these graphs alone: keys that none of them holds are gone."""
        counts = self.counts[rows]
        present = np.bincount(counts.indices, minlength=len(self.keys)) > 0
        return self._with(counts, np.flatnonzero(present))

    def columns(self, columns: np.ndarray) -> "ConceptTable":
        return self._with(self.counts, columns)

    def _with(self, counts: sparse.csr_array, columns: np.ndarray) -> "ConceptTable":
        return ConceptTable(
            counts[:, columns],
            self.keys[columns],
            self.family_codes[columns],
            self.families,
            self.family_levels,
            self.family_complexities,
        )


def apply_thresholds(counts: np.ndarray, concepts: list[Concept]) -> np.ndarray:
    """Turn the columns of yes-or-no concepts into 0 and 1."""
    at_least = np.array([concept.at_least for concept in concepts])
    return np.where(at_least > 0, counts >= at_least, counts)


def count_scores(counts: np.ndarray, concepts: list[Concept]) -> np.ndarray:
    """log2(1 + count): 0 when absent, 1 when present once, 2 for three occurrences."""
    return np.log2(1.0 + apply_thresholds(counts, concepts).astype(np.float64))
