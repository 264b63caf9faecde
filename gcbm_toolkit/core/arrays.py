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
    # NumPy sorts the pairs, packed into one number, several times faster than SciPy sums duplicates.
    bits = int(shape[1]).bit_length()
    packed: type = np.int32 if int(shape[0]) << bits < 2**31 and bits < 31 else np.int64
    cells: np.ndarray = rows.astype(packed)
    cells <<= bits
    cells |= columns.astype(packed, copy=False)
    cells.sort()
    starts = np.ones(len(cells) + 1, dtype=bool)
    np.not_equal(cells[1:], cells[:-1], out=starts[1:-1])
    bounds = np.flatnonzero(starts)
    cells = cells.take(bounds[:-1])
    indptr = np.searchsorted(cells, np.arange(shape[0] + 1, dtype=packed) << bits)
    arrays = (np.diff(bounds), cells & ((1 << bits) - 1), indptr)
    return sparse.csr_array(tuple(array.astype(np.int32, copy=False) for array in arrays), shape=shape)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
