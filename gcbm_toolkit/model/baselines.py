"""Black boxes to compare with: a WL-kernel SVM and a random forest. Both are kept as plain arrays."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from gcbm_toolkit.core.arrays import offsets_of, positions
from gcbm_toolkit.core.bundle import Bundle
from gcbm_toolkit.core.calibration import deal, fit_temperature
from gcbm_toolkit.core.concepts import ConceptTable
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.model.scorers import Scorer, extraction_for

_MORGAN_BITS = 2048


def reads_table(config: Config, graphs: GraphSet) -> bool:
    """Whether this is a baseline that is fitted on the table of counts."""
    return config.model == "wl-svm" or (config.model == "forest" and graphs.kind != "molecule")


@dataclass(frozen=True, eq=False)
class _ArrayScorer(Scorer):
    config: Config
    arrays: dict[str, np.ndarray]

    def to_bundle(self) -> Bundle:
        return Bundle({}, self.arrays)

    @classmethod
    def from_bundle(cls, config: Config, n_classes: int, bundle: Bundle) -> Self:
        return cls(config, bundle.arrays)


def _aligned(table: ConceptTable, counts: sparse.csr_array, keys: np.ndarray) -> sparse.csr_array:
    """The columns of `counts`, which are the table's, rearranged to be those of `keys`."""
    columns = positions(keys, table.keys)
    known = np.flatnonzero(columns >= 0)
    part = counts[:, known]
    return sparse.csr_array(
        (part.data, columns[known][part.indices].astype(np.int32), part.indptr), (counts.shape[0], len(keys))
    )


def _unit_rows(counts: sparse.csr_array) -> sparse.csr_array:
    from sklearn.preprocessing import normalize

    return normalize(counts.astype(np.float64))


class KernelSVM(_ArrayScorer):
    """The normalised WL subtree kernel is a dot product of counts, so the SVM is solved in that space."""

    @classmethod
    def fit(cls, config: Config, table: ConceptTable, classes: np.ndarray, weights: np.ndarray) -> Self:
        from sklearn.svm import LinearSVC

        features, n_classes = _unit_rows(table.counts), len(weights)

        def fitted(rows: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The weakest penalties may stop at the iteration limit.
                svm = LinearSVC(C=strength, dual=True, max_iter=300, random_state=config.seed)
                svm.fit(features[rows], classes[rows], sample_weight=weights[classes[rows]])
            signs = np.array([-1.0, 1.0]) if len(svm.classes_) == 2 else np.ones(len(svm.classes_))
            planes, offsets = np.zeros((n_classes, features.shape[1])), np.full(n_classes, -5.0)
            planes[svm.classes_], offsets[svm.classes_] = signs[:, None] * svm.coef_, signs * svm.intercept_
            return planes, offsets

        strength, scale = 10.0, 1.0
        if np.unique(classes, return_counts=True)[1].min() >= 3:
            part_of, margins = deal(classes, 3, config.seed), {}
            for strength in (0.1, 1.0, 10.0, 100.0):
                margins[strength] = np.zeros((len(classes), n_classes))
                for held in (part_of == part for part in range(3)):
                    planes, offsets = fitted(np.flatnonzero(~held), strength)
                    margins[strength][held] = features[np.flatnonzero(held)] @ planes.T + offsets
            strength = max(margins, key=lambda c: weights[classes] @ (margins[c].argmax(axis=1) == classes))
            scale = fit_temperature(margins[strength], classes)[0]
        planes, offsets = fitted(np.arange(len(classes)), strength)
        return cls(config, {"keys": table.keys, "planes": scale * planes, "offsets": scale * offsets})

    def predict(self, graphs: GraphSet, device: str = "auto") -> np.ndarray:
        table = extraction_for(self.config).table(graphs)
        features = _aligned(table, _unit_rows(table.counts), self.arrays["keys"])
        return features @ self.arrays["planes"].T + self.arrays["offsets"]


def morgan_counts(graphs: GraphSet) -> np.ndarray:
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    generator = GetMorganGenerator(radius=2, fpSize=_MORGAN_BITS)
    return np.array([generator.GetCountFingerprintAsNumPy(graphs.molecule(g)) for g in range(len(graphs))], np.float32)


class Forest(_ArrayScorer):
    """200 trees on Morgan counts for molecules; otherwise 100 on every concept found in three graphs."""

    @classmethod
    def fit(
        cls, config: Config, graphs: GraphSet, table: ConceptTable | None, classes: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Molecules need no table."""
        from sklearn.ensemble import RandomForestClassifier

        if table is None:
            features, keys, n_trees = sparse.csr_array(morgan_counts(graphs)), np.arange(_MORGAN_BITS), 200
        else:
            table = table.columns(np.flatnonzero(table.support() >= min(3, table.support().max())))
            features, keys, n_trees = table.counts, table.keys, 100
        class_weight = None if (weights == 1).all() else "balanced"
        forest = RandomForestClassifier(n_trees, class_weight=class_weight, random_state=config.seed)
        trees: list[Any] = [tree.tree_ for tree in forest.fit(features, classes).estimators_]
        roots = offsets_of([tree.node_count for tree in trees])[:-1]
        votes = np.zeros((sum(tree.node_count for tree in trees), len(weights)), dtype=np.float32)
        votes[:, forest.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])
        tested = np.concatenate([tree.feature for tree in trees])
        used = np.unique(np.append(tested[tested >= 0], 0))
        arrays = {
            "keys": keys[used],
            "roots": roots,
            "tested": np.where(tested >= 0, np.searchsorted(used, tested), -1).astype(np.int32),
            "cuts": np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
            "children": np.concatenate(
                [
                    np.stack([t.children_left, t.children_right], axis=1) + root
                    for t, root in zip(trees, roots, strict=True)
                ]
            ).astype(np.int32),
            "votes": votes / votes.sum(axis=1, keepdims=True),
        }
        return cls(config, arrays)

    def predict(self, graphs: GraphSet, device: str = "auto") -> np.ndarray:
        parts = (graphs[start : start + 1000] for start in range(0, len(graphs), 1000))
        return np.log(np.concatenate([self._votes(part) for part in parts]) + 1e-6)

    def _votes(self, graphs: GraphSet) -> np.ndarray:
        keys, tested, cuts, children = (self.arrays[name] for name in ("keys", "tested", "cuts", "children"))
        if graphs.kind == "molecule":
            features = morgan_counts(graphs)[:, keys]
        else:
            table = extraction_for(self.config).table(graphs)
            features = _aligned(table, table.counts, keys).toarray()
        nodes = np.tile(self.arrays["roots"], (len(graphs), 1))
        rows, trees = np.nonzero(tested[nodes] >= 0)
        while len(rows):
            at = nodes[rows, trees]
            nodes[rows, trees] = below = children[at, (features[rows, tested[at]] > cuts[at]).astype(np.int8)]
            if (below <= at).any():
                raise ValueError("a tree of the forest loops")
            rows, trees = rows[tested[below] >= 0], trees[tested[below] >= 0]
        return self.arrays["votes"][nodes].mean(axis=1, dtype=np.float64)
