"""Where concepts occur, and what one occurrence looks like."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from gcbm_toolkit.core.arrays import offsets_of, tally
from gcbm_toolkit.core.graphs import GraphSet, Labels
from gcbm_toolkit.core.hashing import text_key
from gcbm_toolkit.core.labellings import labelled

MOST_DRAWN_NODES = 40


@dataclass(frozen=True)
class Pattern:
    """A small subgraph that shows a concept. In a rooted pattern, node 0 is the root."""

    nodes: list[str]
    edges: list[tuple[int, int, str]]
    rooted: bool = False
    # For molecules, what each node must match, as the inside of a SMARTS bracket.
    queries: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Wanted:
    """The families and keys that a caller will read. An extractor may leave out the rest."""

    families: frozenset[str]
    keys: frozenset[int]


@dataclass(eq=False)
class Occurrences:
    """All occurrences of one family of concepts in a `GraphSet`.

    Occurrence `i` has the key `keys[i]` and is anchored at `anchors[offsets[i]:offsets[i + 1]]`: the nodes
    at which a network is taught to find it. Anchors must not depend on node order. `level` is the layer
    that predicts the family. Among concepts with equal counts, the lowest `complexity` is shown.
    """

    graphs: GraphSet
    family: str
    level: int
    keys: np.ndarray
    anchors: np.ndarray
    offsets: np.ndarray
    complexity: float = 0.0
    names: dict[int, str] = field(default_factory=dict)
    smarts: dict[int, str] = field(default_factory=dict)

    @classmethod
    def named(
        cls,
        graphs: GraphSet,
        family: str,
        level: int,
        found: Iterable[tuple[str, int, Sequence[int]]],
        smarts: dict[str, str] | None = None,
    ) -> "Occurrences":
        """Build from (concept name, graph index, nodes within that graph) triples."""
        triples = list(found)
        key_of = {name: cls.key_of(family, name) for name in {name for name, _, _ in triples}}
        sizes = [len(nodes) for _, _, nodes in triples]
        starts = graphs.offsets[np.array([graph for _, graph, _ in triples], dtype=np.int64)]
        local = np.array([node for _, _, nodes in triples for node in nodes], dtype=np.int64)
        return cls(
            graphs,
            family,
            level,
            np.array([key_of[name] for name, _, _ in triples], dtype=np.uint64),
            local + np.repeat(starts, sizes),
            offsets_of(sizes),
            names={key: name for name, key in key_of.items()},
            smarts={key: smarts[name] for name, key in key_of.items()} if smarts else {},
        )

    @staticmethod
    def key_of(family: str, name: str) -> int:
        return text_key(f"{family}\n{name}")

    def graph_indices(self) -> np.ndarray:
        return self.graphs.graph_of_node.take(self.anchors.take(self.offsets[:-1]))

    def members(self, index: int) -> np.ndarray:
        """Every node that occurrence `index` covers."""
        return self.anchors[self.offsets[index] : self.offsets[index + 1]]

    def cover(self, indices: np.ndarray, columns: np.ndarray, n_columns: int) -> sparse.csr_array:
        """Nodes by columns: non-zero where a node is a member of `indices[i]`, in column `columns[i]`."""
        members = [self.members(index) for index in indices]
        nodes = np.concatenate([np.empty(0, dtype=np.int64), *members])
        return tally(nodes, np.repeat(columns, [len(group) for group in members]), (self.graphs.n_nodes, n_columns))

    def describe(self, index: int) -> str:
        key = int(self.keys[index])
        return self.names.get(key, f"{self.family} {key:016x}")

    def pattern(self, index: int) -> Pattern:
        labels = labelled(self.graphs, "coarse" if self.graphs.kind == "molecule" else "label")
        assert labels is not None
        return induced_pattern(self.graphs, self.members(index), labels, use_edges=True)


def induced_pattern(
    graphs: GraphSet, nodes: np.ndarray, labels: Labels, use_edges: bool, inner: int | None = None
) -> Pattern:
    """The subgraph on `nodes`. With `inner`, it is rooted and keeps only the edges of the first so many."""
    molecule = graphs.kind == "molecule"
    kept = nodes.tolist() if molecule else nodes[:MOST_DRAWN_NODES].tolist()
    place = {node: index for index, node in enumerate(kept)}
    edges = [
        (place[node], place[other], edge_name(graphs, arc, use_edges))
        for node in kept[:inner]
        for arc, other in enumerate(graphs.neighbours(node).tolist(), graphs.indptr[node])
        if place.get(other, -1) > place[node]
    ]
    queries = [labels.value(node) for node in kept] if molecule else []
    return Pattern([labels.name(node) for node in kept], edges, inner is not None, queries)


def edge_name(graphs: GraphSet, arc: int, use_edges: bool) -> str:
    if use_edges and graphs.edge_labels:
        return graphs.edge_labels.name(arc)
    return "~" if graphs.kind == "molecule" else ""
