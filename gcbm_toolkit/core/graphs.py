"""All graphs of a data set in one CSR adjacency."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse

from gcbm_toolkit.core import hashing
from gcbm_toolkit.core.arrays import offsets_of, ranges

Kind = Literal["molecule", "labelled", "unlabelled"]


@dataclass(frozen=True, eq=False)
class Labels:
    """One label per node or arc, as indices into the distinct `values`.

    Keys are hashed from `values`; `names` only says how to show them.
    """

    codes: np.ndarray
    values: tuple[str, ...]
    names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, labels: Sequence[Any] | np.ndarray) -> "Labels":
        values, codes = np.unique(np.asarray(labels), return_inverse=True)
        return cls(codes.astype(np.int32), tuple(str(value) for value in values))

    @cached_property
    def value_keys(self) -> np.ndarray:
        return hashing.text_keys(self.values)

    def keys(self) -> np.ndarray:
        return self.value_keys[self.codes]

    def value(self, index: int) -> str:
        return self.values[self.codes[index]]

    def name(self, index: int) -> str:
        value = self.value(index)
        return self.names.get(value, value)

    def take(self, indices: np.ndarray | slice) -> "Labels":
        taken = replace(self, codes=self.codes[indices])
        taken.__dict__["value_keys"] = self.value_keys
        return taken


@dataclass(frozen=True, eq=False, repr=False)
class GraphSet:
    """Simple undirected graphs, stored together.

    Graph `g` owns nodes `offsets[g]:offsets[g + 1]`. Node `v` has the sorted neighbours
    `indices[indptr[v]:indptr[v + 1]]`, so an edge is two arcs. Unlabelled nodes carry their degree.
    Indexing gives another `GraphSet`.
    """

    offsets: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    node_labels: Labels
    edge_labels: Labels | None = None
    kind: Kind = "labelled"
    # RDKit's binary form takes a fiftieth of the memory of its molecule objects.
    packed_molecules: tuple[bytes, ...] = ()

    @classmethod
    def from_edges(
        cls,
        sizes: np.ndarray | list[int],
        sources: np.ndarray,
        targets: np.ndarray,
        node_labels: Labels | None = None,
        edge_labels: Labels | None = None,
    ) -> "GraphSet":
        """Build from arcs between set-wide node numbers, dropping loops, repeats and direction."""
        offsets = offsets_of(sizes)
        n = int(offsets[-1])
        if edge_labels is None:
            arcs = sparse.csr_array((sources != targets, (sources, targets)), shape=(n, n))
            arcs = arcs + arcs.T  # The sum also drops the loops' explicit zeros.
            arcs.sort_indices()
            indptr, indices = arcs.indptr, arcs.indices
        else:
            rows = np.tile(np.flatnonzero(sources != targets), 2)
            half = len(rows) // 2
            starts = np.concatenate([sources[rows[:half]], targets[rows[:half]]]).astype(np.int64)
            pairs = starts * n + np.roll(starts, half)
            # Where repeats disagree, the label's key decides, so that line order doesn't.
            order = np.lexsort((edge_labels.keys()[rows], pairs))
            order = order[np.diff(pairs[order], prepend=-1) > 0]
            indptr, indices = offsets_of(np.bincount(starts[order], minlength=n)), pairs[order] % max(n, 1)
            edge_labels = edge_labels.take(rows[order])
        return cls(
            offsets,
            indptr.astype(np.int64),
            indices.astype(np.int32, copy=False),
            node_labels or Labels.of(np.diff(indptr)),
            edge_labels,
            "labelled" if node_labels else "unlabelled",
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"GraphSet({len(self)} {self.kind} graphs, {self.n_nodes} nodes, {self.n_edges} edges)"

    def __iter__(self) -> Iterator["GraphSet"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, which: Any) -> "GraphSet":
        # scikit-learn indexes anything with a shape as X[rows, ...].
        rows = np.atleast_1d(np.arange(len(self))[which])
        sizes = self.sizes[rows]
        offsets = offsets_of(sizes)
        nodes = _spans(self.offsets[rows], sizes)
        first_arcs = self.indptr[self.offsets[rows]]
        arc_counts = self.indptr[self.offsets[rows + 1]] - first_arcs
        arcs = _spans(first_arcs, arc_counts)
        shifts = np.repeat((offsets[:-1] - self.offsets[rows]).astype(np.int32), arc_counts)
        return GraphSet(
            offsets,
            offsets_of(self.degrees[nodes]),
            self.indices[arcs] + shifts,
            self.node_labels.take(nodes),
            self.edge_labels and self.edge_labels.take(arcs),
            self.kind,
            tuple(self.packed_molecules[row] for row in rows) if self.packed_molecules else (),
        )

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def n_nodes(self) -> int:
        return int(self.offsets[-1])

    @property
    def n_edges(self) -> int:
        return len(self.indices) // 2

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def graph_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    def arc_sources(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_nodes, dtype=np.int32), self.degrees)

    def adjacency(self, dtype: type = np.float32) -> sparse.csr_array:
        weights: np.ndarray = np.ones(len(self.indices), dtype=dtype)
        indptr = self.indptr.astype(np.int32)  # Mixed index types would make SciPy copy the indices.
        return sparse.csr_array((weights, self.indices, indptr), shape=(self.n_nodes, self.n_nodes))

    def neighbours(self, node: int) -> np.ndarray:
        return self.indices[self.indptr[node] : self.indptr[node + 1]]

    def molecule(self, index: int) -> Any:
        """Graph `index` as an RDKit molecule whose atoms are its nodes, in order."""
        from rdkit import Chem

        return Chem.Mol(self.packed_molecules[index])

    def chunks(self, most_nodes: int = 50_000, most_arcs: int = 1_000_000) -> Iterator["GraphSet"]:
        """Consecutive parts of bounded size, so that work on them stays in cache and memory."""
        load = self.offsets[:-1] / most_nodes + self.indptr[self.offsets[:-1]] / most_arcs
        cuts = [0, *(np.flatnonzero(np.diff(load.astype(np.int64))) + 1), len(self)]
        for start, stop in itertools.pairwise(cuts):
            yield self if len(cuts) == 2 else self[start:stop]

    def refinements(self, colours: np.ndarray, height: int, use_edges: bool = False) -> list[np.ndarray]:
        """Weisfeiler-Lehman colours of heights 0 to `height`, starting from one key per node."""
        rounds = [colours]
        arc_keys = self.edge_labels.keys() | np.uint64(1) if use_edges and self.edge_labels else None
        # Odd weights make each message a different bijection of the neighbour's mixed colour.
        adjacency = self.adjacency(np.uint64)
        if arc_keys is not None:
            adjacency.data = arc_keys
        for _ in range(height):
            rounds.append(hashing.combine(rounds[-1], adjacency @ hashing.mix(rounds[-1])))
        return rounds

    def identities(self) -> np.ndarray:
        """One key per graph, equal for copies of a graph whatever their node order."""
        return self._identities.copy()

    @cached_property
    def _identities(self) -> np.ndarray:
        parts = []
        for part in self.chunks():
            colours = part.refinements(part.node_labels.keys(), 8, use_edges=True)[-1]
            parts.append(hashing.segment_sums(colours, part.offsets))
        return np.concatenate(parts)

    @cached_property
    def fingerprint(self) -> str:
        edges = (self.edge_labels.codes, self.edge_labels.values) if self.edge_labels else ()
        nodes = self.node_labels
        return hashing.fingerprint(
            self.kind, self.offsets, self.indptr, self.indices, nodes.codes, nodes.values, nodes.names, *edges
        )


def _spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray | slice:
    """`ranges`, as a slice where they adjoin."""
    if len(starts) and (starts[1:] == (starts + sizes)[:-1]).all():
        return slice(starts[0], starts[-1] + sizes[-1])
    return ranges(starts, sizes)


def concatenate(parts: Sequence[GraphSet]) -> GraphSet:
    """Join sets of one kind, in order."""
    if len(parts) == 1:
        return parts[0]
    starts = offsets_of([part.n_nodes for part in parts])
    edge_labels = [part.edge_labels for part in parts if part.edge_labels]
    return GraphSet(
        offsets_of(np.concatenate([part.sizes for part in parts])),
        offsets_of(np.concatenate([part.degrees for part in parts])),
        np.concatenate([part.indices + np.int32(start) for part, start in zip(parts, starts, strict=False)]),
        _join([part.node_labels for part in parts]),
        _join(edge_labels) if len(edge_labels) == len(parts) else None,
        parts[0].kind,
        tuple(molecule for part in parts for molecule in part.packed_molecules),
    )


def _join(parts: list[Labels]) -> Labels:
    code_of: dict[str, int] = {}
    codes, names = [], {}
    for part in parts:
        recoded = np.array([code_of.setdefault(value, len(code_of)) for value in part.values], dtype=np.int32)
        codes.append(recoded[part.codes])
        names.update(part.names)
    return Labels(np.concatenate(codes), tuple(code_of), names)
