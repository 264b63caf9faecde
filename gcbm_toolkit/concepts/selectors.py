"""The paper's selectors."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from gcbm_toolkit.core.contracts import Selector


class InformationGain(Selector):
    """The concepts whose counts say most about the class, each on its own (Eq. 1)."""

    def select(self, counts: sparse.csc_array, classes: np.ndarray, budget: int, seed: int) -> np.ndarray:
        # Rounding keeps equal gains equal, whatever the order of their sums.
        return np.argsort(-information_gain(counts, classes).round(12), kind="stable")[:budget]


class Random(Selector):
    """Concepts drawn at random: the paper's GCBM-V ablation."""

    def select(self, counts: sparse.csc_array, classes: np.ndarray, budget: int, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).permutation(counts.shape[1])[:budget]


def information_gain(counts: sparse.csc_array, classes: np.ndarray) -> np.ndarray:
    """H(class) - H(class | count) in bits for each column. Each distinct count is one branch."""
    n_graphs, n_columns = counts.shape
    totals = np.bincount(classes)
    columns = np.repeat(np.arange(n_columns), np.diff(counts.indptr))
    base = int(counts.data.max(initial=0)) + 1
    branches, branch_of = np.unique(columns * base + counts.data, return_inverse=True)
    entry_classes = classes[counts.indices]

    def by_class(groups: np.ndarray, n_groups: int) -> np.ndarray:
        cells = np.bincount(groups * len(totals) + entry_classes, minlength=n_groups * len(totals))
        return cells.reshape(n_groups, len(totals))

    present = np.bincount(branches // base, _mass(by_class(branch_of, len(branches))), minlength=n_columns)
    absent = _mass(totals - by_class(columns, n_columns))
    return (_mass(totals[None]) - present - absent) / (n_graphs * np.log(2))


def _mass(tallies: np.ndarray) -> np.ndarray:
    """Each row's size times its entropy."""
    sizes = tallies.sum(axis=1)
    return xlogy(sizes, sizes) - xlogy(tallies, tallies).sum(axis=1)
