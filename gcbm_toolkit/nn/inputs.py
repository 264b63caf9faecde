"""What a network is told about each node: a bag of tokens."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gcbm_toolkit.core.arrays import positions, tally
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.hashing import combine, text_keys
from gcbm_toolkit.core.labellings import LABELLINGS, labelled

# Rarer labels share the empty bag with unseen ones, which bounds the embedding table.
MOST_TOKENS = 8192


@dataclass(frozen=True, eq=False)
class NodeInputs:
    """A node's label and, if `rich`, its coarser labels and the labels of its edges."""

    vocabulary: np.ndarray
    rich: bool

    @classmethod
    def fit(cls, graphs: GraphSet, rich: bool) -> "NodeInputs":
        keys, uses = np.unique(_tokens(graphs, rich)[1], return_counts=True)
        return cls(np.sort(keys[np.argsort(-uses, kind="stable")[:MOST_TOKENS]]), rich)

    def bags(self, graphs: GraphSet) -> sparse.csr_array:
        """Nodes by tokens."""
        nodes, keys = _tokens(graphs, self.rich)
        columns = positions(self.vocabulary, keys)
        known = columns >= 0
        return tally(nodes[known], columns[known], (graphs.n_nodes, len(self.vocabulary)))


def _tokens(graphs: GraphSet, rich: bool) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a node and a token's key."""
    every_node = np.arange(graphs.n_nodes)
    if not rich:
        return every_node, graphs.node_labels.keys()
    salts = text_keys([*LABELLINGS, "edge"])
    views = [(labelled(graphs, name), salt) for name, salt in zip(LABELLINGS, salts, strict=False)]
    keys = [combine(labels.keys(), salt) for labels, salt in views if labels]
    nodes = [every_node] * len(keys)
    if graphs.edge_labels:
        nodes.append(graphs.arc_sources())
        keys.append(combine(graphs.edge_labels.keys(), salts[-1]))
    return np.concatenate(nodes), np.concatenate(keys)
