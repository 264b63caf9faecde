"""What the training graphs looked like: enough to check, and to judge, new ones."""

from dataclasses import dataclass, replace

import numpy as np

from gcbm_toolkit.core.bundle import Bundle
from gcbm_toolkit.core.graphs import GraphSet, Labels
from gcbm_toolkit.errors import DataError

_HEIGHT = 2


def _subtrees(graphs: GraphSet) -> list[np.ndarray]:
    return graphs.refinements(graphs.node_labels.keys(), _HEIGHT)


@dataclass(frozen=True, eq=False)
class Familiarity:
    kind: str
    has_edge_labels: bool
    node_names: dict[str, str]
    # 95% of the training graphs reach this coverage by the other training graphs alone.
    usual_coverage: float
    subtrees: np.ndarray
    graphs: np.ndarray

    @classmethod
    def of(cls, graphs: GraphSet) -> "Familiarity":
        keys, owners = np.concatenate(_subtrees(graphs)), np.tile(graphs.graph_of_node, _HEIGHT + 1)
        subtrees, first, index = np.unique(keys, return_index=True, return_inverse=True)
        shared = np.bincount(index, owners != owners[first][index]) > 0
        coverage = np.bincount(owners, shared[index]) / np.bincount(owners)
        names = {} if graphs.kind == "molecule" else graphs.node_labels.names
        usual = float(np.quantile(coverage, 0.05))
        return cls(graphs.kind, graphs.edge_labels is not None, names, usual, subtrees, np.unique(graphs.identities()))

    def adapt(self, graphs: GraphSet) -> GraphSet:
        """Label new graphs the way the training graphs were, or say why that can't be done."""
        if self.kind == "unlabelled":
            graphs = replace(graphs, node_labels=Labels.of(graphs.degrees), kind="unlabelled", packed_molecules=())
        elif graphs.kind != self.kind:
            what = {
                "molecule": "molecules",
                "labelled": "graphs with node labels",
                "unlabelled": "graphs without node labels",
            }
            raise DataError(f"The model was trained on {what[self.kind]}, but these are {what[graphs.kind]}.")
        if self.has_edge_labels and not graphs.edge_labels and graphs.n_edges:
            raise DataError("The model was trained on graphs with edge labels, but these have none.")
        labels = replace(graphs.node_labels, names={**self.node_names, **graphs.node_labels.names})
        return replace(graphs, node_labels=labels, edge_labels=graphs.edge_labels if self.has_edge_labels else None)

    def coverage(self, graphs: GraphSet) -> np.ndarray:
        """The share of each graph's subtrees of heights 0 to 2 that some training graph holds."""
        seen = sum(
            self.subtrees[np.searchsorted(self.subtrees, keys) % len(self.subtrees)] == keys
            for keys in _subtrees(graphs)
        )
        return np.bincount(graphs.graph_of_node, seen, minlength=len(graphs)) / ((_HEIGHT + 1) * graphs.sizes)

    @property
    def least_coverage(self) -> float:
        """Below this a graph is unlike the training set. In a set with few repeats, half is the least that counts."""
        return min(max(self.usual_coverage, 0.5), 0.9)

    def unfamiliar(self, coverage: np.ndarray) -> np.ndarray:
        return coverage < self.least_coverage

    def trained_on(self, graphs: GraphSet) -> np.ndarray:
        return np.isin(graphs.identities(), self.graphs)

    def to_bundle(self) -> Bundle:
        values = {name: getattr(self, name) for name in ("kind", "has_edge_labels", "node_names", "usual_coverage")}
        return Bundle(values, {"subtrees": self.subtrees, "graphs": self.graphs})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Familiarity":
        return cls(**bundle.values, subtrees=bundle.arrays["subtrees"], graphs=bundle.arrays["graphs"])
