"""Small whole-array helpers for ragged data."""

import numpy as np
from scipy import sparse


def offsets_of(sizes: np.ndarray | list[int]) -> np.ndarray:
    """Where consecutive runs of the given sizes start, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The concatenation of `range(start, start + size)` for each pair."""
    offsets = offsets_of(sizes)
    spans = np.repeat(starts - offsets[:-1], sizes)
    spans += np.arange(offsets[-1])
    return spans


def positions(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index in the distinct `keys` of each wanted value, or -1."""
    from pandas import Index

    return Index(keys).get_indexer(wanted)


def tally(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each (row, column) pair is listed."""
    places = (rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False))
    return sparse.csr_array((np.ones(len(rows), dtype=np.int32), places), shape=shape)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
